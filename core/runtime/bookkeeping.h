// The steps that every kind of allocation and free has in common.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

Account& account_of(const Block& block);
BlockCache& cache_of(const Block& block);

// Counts a block as live and gives it to the program. `context` owns it, if any does.
void admit(Block* block, size_t bytes, const Device& device, Context* context);

// The same for a block that the driver has just made, which also enters the table.
void admit_new(Block* block, size_t bytes, const Device& device, Context* context);

// The same for an allocation that the driver made in a pool or on its own.
void admit_address(Heap heap, Address address, size_t bytes, Device& device, Context* context);

// Runs the program's own allocating call, which sets `*address`, and counts the block.
CUresult forward_allocation(Heap heap, const CUdeviceptr* address, size_t bytes, Device& device,
                            Context* context, Forward forward);

// Counts a claimed block as freed.
void discharge(const Block& block);

// A block from admit_address() is the driver's again.
void note_release(const Block& block);

// A claimed block could not be freed after all. Returns `error`.
CUresult unclaim(Block* block, CUresult error);

// Frees a claimed block that no cache of gpumem's takes, by the program's own call.
CUresult forward_free(Block* block, Call call, Forward forward);

// A free of something that is not a live block.
CUresult free_unknown(Address address, bool already_free, Forward forward);

// Gives a freed block to its heap. All later work must be ordered after its last use.
void keep(Block* block);

// Gives pending blocks whose fences have completed to their heaps.
void drain_pending(Device& device);

// The error that every call in the current context gives since a kernel faulted, if any.
CUresult sticky_error();

}  // namespace gpumem
