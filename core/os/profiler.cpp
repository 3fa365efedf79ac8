#include "core/os/profiler.h"

#include <nvtx3/nvToolsExt.h>

namespace gpumem {
namespace {

nvtxDomainHandle_t own_domain() { return static_cast<nvtxDomainHandle_t>(profiler_domain.load()); }

nvtxEventAttributes_t attributes_named(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return attributes;
}

}  // namespace

void connect_profiler() { profiler_domain = nvtxDomainCreateA("gpumem"); }

void mark_for_profiler(const char* name) {
  const nvtxEventAttributes_t attributes = attributes_named(name);
  if (own_domain() != nullptr) nvtxDomainMarkEx(own_domain(), &attributes);
}

void ProfilerRange::push(const char* name) {
  const nvtxEventAttributes_t attributes = attributes_named(name);
  nvtxDomainRangePushEx(own_domain(), &attributes);
}

void ProfilerRange::pop() { nvtxDomainRangePop(own_domain()); }

}  // namespace gpumem
