// What a test can do to the simulated driver, beside calling CUDA.
//
// The machine is described by variables, read at cuInit:
//   GPUSIM_DEVICES  how many (1)
//   GPUSIM_MEMORY   bytes on each (4 GiB)
//   GPUSIM_TRAITS   any of
//     no_vmm, no_pools, no_host_mappings  what the devices support
//     stream_memory   a thread's first use of its per-thread stream takes device memory
//     driver_pages    every fourth stream, and each GiB of a pinned block, takes a device's page
//     cuda_12_5       as in CUDA 12.5 to 12.8, cuStreamGetCtx refuses a green context's stream
//     reuse_events    a destroyed event's handle is reused at once, so its misuse goes unnoticed
//     host_pointers   registered host memory keeps its address, so gpumem registers large blocks
//     far_node        the devices are nearest to a NUMA node on which no thread runs
//     no_peers        no device can access another
//
// Work runs only when something waits for it, or at step(). A comment that begins "Unconfirmed:"
// marks a behaviour that has not been seen on a real GPU.
#pragma once

#include <cuda.h>

#include <cstdint>

// A program that breaks a rule of ordering or lifetime ends with this status and a message.
inline constexpr int kGpusimViolationStatus = 70;

struct GpusimControls {
  // Completes all work that is not held. The program learns of it only by asking, or from a host
  // function.
  void (*step)();

  // Queues work that does not end until release(), as a kernel does that waits for the host.
  void (*hold)(CUstream stream);
  void (*release)();

  // The `nth` call from now (1 is the next) fails. A null name counts every call that can fail.
  void (*fail)(const char* function, uint64_t nth, CUresult error);
  bool (*failure_is_pending)();
  void (*pause_failure)(bool paused);  // Calls on this thread do not count while it is paused.

  // Each call of this function, whose name must stay valid, first sleeps. Other calls go on.
  void (*slow_down)(const char* function, int milliseconds);

  // A kernel of the current context faults.
  void (*fault)();

  // Processes forked after this share their cards' memory.
  void (*share_cards)();

  uint64_t (*calls)(const char* function);  // By exported name. Null counts all.
  uint64_t (*used_bytes)(int device);
  uint64_t (*pinned_bytes)();  // This process's, in whole pages.
  uint64_t (*peak_bytes)(int device);
  uint64_t (*peak_pinned_bytes)();
  void (*reset_peaks)();             // To what is held now.
  uint64_t (*reserved_addresses)();  // By cuMemAddressReserve, in bytes.
  uint64_t (*unfinished_work)();
  uint64_t (*blocked_threads)();
  uint64_t (*events)();
  uint64_t (*contexts)();  // Green ones do not count.

  // Whether this thread slept, or spun, the last time that it waited for unfinished work.
  bool (*last_wait_slept)();
};

extern "C" const GpusimControls* gpusim_controls();
