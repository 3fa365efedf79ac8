#include "core/runtime/recording.h"

#include "core/os/output.h"
#include "core/runtime/async_memory.h"
#include "core/runtime/bookkeeping.h"
#include "core/runtime/out_of_memory_report.h"
#include "core/runtime/streams.h"

namespace gpumem {
namespace {

constexpr int kBadFreesExplained = 5;

Event event_for(Record kind, const Block& block) {
  Event event;
  event.kind = kind;
  event.device = is_pinned(block.heap) ? kPinnedHost : block.device;
  event.address = block.address;
  event.bytes = block.requested;
  return event;
}

// Nothing if the address is not a live block's, as a graph's is not.
std::optional<Event> event_at(Record kind, Call call, CUstream stream, Address address) {
  std::optional<Event> event;
  runtime().table.visit(address, [&](const Block& block) {
    if (!block.live) return;
    event = event_for(kind, block);
    event->call = call;
    event->stream = to_address(stream);
  });
  return event;
}

void record_with_held(Event& event) {
  Runtime& process = runtime();
  const Account& account = event.device == kPinnedHost
                               ? process.pinned
                               : process.device(static_cast<int>(event.device))->account;
  process.recorder->record(event, account.held);
}

void note_failure(Call call, CUstream stream, size_t bytes) {
  Context* context = stream == nullptr ? runtime().current_context() : context_of(stream);
  if (context == nullptr) return;
  if (call != Call::kMallocHost) explain_out_of_memory(*context, call, bytes);
  if (runtime().recorder == nullptr) return;
  Event event;
  event.kind = Record::kFailure;
  event.call = call;
  event.device = call == Call::kMallocHost ? kPinnedHost : context->device.properties.ordinal;
  event.stream = to_address(stream);
  event.bytes = bytes;
  record_with_held(event);
}

}  // namespace

CUresult record_allocation(Call call, CUstream stream, size_t bytes, FunctionRef<Address()> address,
                           Forward allocate) {
  const CUresult result = allocate();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) note_failure(call, stream, bytes);
  if (result != CUDA_SUCCESS || runtime().recorder == nullptr) return result;
  if (auto event = event_at(Record::kAllocate, call, stream, address())) record_with_held(*event);
  return result;
}

CUresult record_free(Call call, CUstream stream, Address address, Forward free) {
  Recorder* recorder = runtime().recorder.get();
  if (recorder == nullptr || address == 0) return free();
  const std::optional<Event> event = event_at(Record::kFree, call, stream, address);
  const auto record_as = [&](Record kind) {
    if (!event) return;
    Event copy = *event;
    copy.kind = kind;
    recorder->record(copy);
  };
  record_as(Record::kFree);
  const CUresult result = free();
  if (result == CUDA_SUCCESS) return result;
  record_as(Record::kRestore);
  static constinit std::atomic<int> explained{0};
  if (result == CUDA_ERROR_INVALID_VALUE && recorder->has_sites() &&
      explained++ < kBadFreesExplained) {
    warn(recorder->explain_bad_free(address));
  }
  return result;
}

bool allocate_async_and_record(CUdeviceptr* address, size_t bytes, CUstream stream) {
  StreamHeap* heap = quick_heap(runtime(), stream, Runtime::kRecorder);
  if (!allocate_from(heap, address, bytes)) return false;
  Event event{.kind = Record::kAllocate,
              .call = Call::kMallocAsync,
              .device = heap->device(),
              .stream = to_address(stream),
              .address = *address,
              .bytes = bytes};
  record_with_held(event);
  return true;
}

bool free_async_and_record(CUdeviceptr address, CUstream stream) {
  Runtime& process = runtime();
  StreamHeap* heap = ordered_heap(process, stream, Runtime::kRecorder);
  Block* block = heap == nullptr ? nullptr : heap->claim(address);
  if (block == nullptr) return false;
  Event event{.kind = Record::kFree,
              .call = Call::kFreeAsync,
              .device = block->device,
              .stream = to_address(stream),
              .address = address,
              .bytes = block->requested};
  process.recorder->record(event);
  heap->free(block, stream);
  return true;
}

void record_on_stream(Record kind, CUstream stream, const Device& device) {
  if (runtime().recorder == nullptr) return;
  Event event;
  event.kind = kind;
  event.device = device.properties.ordinal;
  event.stream = to_address(stream);
  record_with_held(event);
}

void record_drop(const Block& block, bool on_purpose) {
  Recorder* recorder = runtime().recorder.get();
  if (recorder == nullptr) return;
  Event event = event_for(Record::kDrop, block);
  on_purpose ? recorder->record(event) : recorder->record_if_program_goes_on(event);
}

void record_held_bytes() {
  for (const Device& device : runtime().devices()) record_on_stream(Record::kHeld, nullptr, device);
}

}  // namespace gpumem
