// What the program sets or asks on one of its pools holds for the arena that stands in for it.
#pragma once

#include "core/calls/parts.h"

namespace gpumem {

struct PoolCalls : Parts {
  // For calls that hand out a device's pool, which a program may set up before it has a context.
  CUresult find(Forward forward, CUmemoryPool* pool, CUdevice ordinal);
  CUresult find_at(Forward forward, CUmemoryPool* pool, const CUmemLocation* location,
                   CUmemAllocationType type);

  CUresult set_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                         void* value);
  CUresult get_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                         void* value);
  CUresult trim_to(Forward forward, CUmemoryPool pool, size_t bytes_to_keep);
  CUresult set_access(Forward forward, CUmemoryPool pool, const CUmemAccessDesc* access,
                      size_t count);
  CUresult create(Forward forward, CUmemoryPool* pool, const CUmemPoolProps* properties);

  // For calls that may change which pool a device allocates from.
  CUresult choose(Forward forward, CUdevice ordinal);
  CUresult choose_at(Forward forward, const CUmemLocation* location, CUmemAllocationType type);
  CUresult destroy(Forward forward, CUmemoryPool pool);
};

}  // namespace gpumem
