// What the program sets or asks on a device's default pool holds for the arena too.
#pragma once

#include "core/runtime/device.h"

namespace gpumem {

// The device whose memory a pool holds, or CU_DEVICE_INVALID for host or managed memory.
CUdevice device_of_pool(const CUmemLocation* location, CUmemAllocationType type);

// For calls that hand out a device's pool, which a program may set up before it has a context.
CUresult find_pool(Forward forward, CUdevice ordinal);

CUresult set_pool_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value);
CUresult get_pool_attribute(Forward forward, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value);
CUresult trim_pool_to(Forward forward, CUmemoryPool pool, size_t bytes_to_keep);
CUresult set_pool_access(Forward forward, CUmemoryPool pool, const CUmemAccessDesc* access,
                         size_t count);

CUresult create_pool(Forward forward, CUmemoryPool* pool, const CUmemPoolProps* properties);

// Null for a pool of host or managed memory.
Device* device_holding(CUmemoryPool pool);

// For calls that may change which pool a device allocates from.
CUresult choose_pool(Forward forward, CUdevice ordinal);
CUresult destroy_pool(Forward forward, CUmemoryPool pool);

}  // namespace gpumem
