// Handing idle memory back. Freeing a cached block waits for its context and meanwhile stalls other
// threads' launches, so each function here says when it may be called.
#pragma once

#include "core/runtime/runtime.h"

namespace gpumem {

size_t pinned_idle_bound();

// Inside a free that has just waited: down to the bound, and what housekeeping left as due.
void evict_after_wait(Context& context);
void evict_pinned_after_wait(Context& context);

// At any time: these evict only from a context that is idle, and never block.
void trim_pool_after_wait(Device& device);
void trim_to_limit(Device& device);
void finish_driver_frees(Device& device);
void release_without_waiting(Device& device);
void tidy(Device& device, Stamp unused_until);  // To the bound, and all freed by that stamp.
void tidy_pinned(Stamp unused_until);

// For a neighbour that is out of memory: holds launches back for a moment so that work can drain.
void release_for_neighbour(Device& device);

// Empties the block caches of busy contexts too, through a stream of gpumem's own. It waits for no
// work of the program's, which may be waiting for the caller. False if there was nothing to do.
bool release_past_running_work(Device& device);

// For a call that would otherwise fail: waits as long as it takes.
void release_all(Device& device);
void release_all_pinned();

// For gpumem_trim(): all of it, unless that would upset a capture. Returns the bytes handed back.
size_t release_on_request(Runtime& process);

}  // namespace gpumem
