// How the pools tell the recording half of gpumem what the program does.
#pragma once

#include <optional>

#include "core/base/address.h"
#include "core/model/event.h"

namespace gpumem {

// Whoever has one calls it from any thread, with none of the pools' locks held but the lifecycle's.
// It is null when nobody listens.
class Observer {
 public:
  virtual ~Observer() = default;

  // A free is recorded before it is made and an allocation after, so no address is ever live twice.
  // This may change `event`, as copying it is slow. `held` is what the event's device holds now.
  virtual void record(Event& event, std::optional<uint64_t> held) = 0;

  // For a block whose context was released for the last time, as cudart does at exit. It counts as
  // never freed, unless the program goes on to allocate.
  virtual void record_if_program_goes_on(const Event& drop) = 0;

  // The driver has refused to free this address.
  virtual void explain_bad_free(Address address) = 0;

  // A line for each of the call sites that hold the most there. Nothing if they are not recorded.
  virtual std::optional<std::string> largest_holders(uint32_t device, size_t count) = 0;
};

}  // namespace gpumem
