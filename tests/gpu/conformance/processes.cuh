// Forks, sharing blocks with another process, and exit.
#pragma once

#include <sys/wait.h>
#include <cstdlib>

#include "tests/gpu/conformance/case.cuh"

namespace gpumem::test {

inline void require_child_succeeds() {
  int status = 1;
  REQUIRE(wait(&status) > 0);
  OK(status);
}

CASE(child_forked_before_cuda_starts_may_use_it) {
  const bool is_parent = fork() != 0;
  OK(cudaFree(device_block(kMiB)));
  if (is_parent) require_child_succeeds();
}

inline constexpr const char* kIpcReader = "--read-shared-blocks";

// Takes handles from stdin. The first block must hold 1, the second 2, and so on.
inline void read_shared_blocks() {
  int value = 0;
  for (cudaIpcMemHandle_t handle{}; read(STDIN_FILENO, &handle, sizeof handle) == sizeof handle;) {
    void* block = nullptr;
    OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
    REQUIRE(holds(static_cast<int*>(block), kKiB, ++value));
    OK(cudaIpcCloseMemHandle(block));
  }
  REQUIRE_EQ(value, 4);
}

// The reader is forked before CUDA starts, and runs this program again.
inline void share_blocks(bool reader_keeps_preload) {
  int handles[2];
  OK(pipe(handles));
  if (fork() == 0) {
    dup2(handles[0], STDIN_FILENO);
    close(handles[1]);
    if (!reader_keeps_preload) unsetenv("LD_PRELOAD");
    execl("/proc/self/exe", "reader", kIpcReader, nullptr);
    _exit(1);
  }
  OK(cudaFree(device_block(64 * kMiB)));
  OK(cudaFree(device_block(4 * kMiB)));
  int value = 0;
  for (const size_t bytes : {kKiB, kKiB, 3 * kMiB, 4 * kMiB}) {
    int* block = device_block(bytes);
    fill(block, kKiB, ++value);
    OK(cudaDeviceSynchronize());
    cudaIpcMemHandle_t handle{};
    OK(cudaIpcGetMemHandle(&handle, block));
    REQUIRE_EQ(write(handles[1], &handle, sizeof handle), sizeof handle);
  }
  close(handles[1]);
  require_child_succeeds();
}

CASE(plain_process_reads_shared_blocks) { share_blocks(false); }
CASE(preloaded_process_reads_shared_blocks) { share_blocks(true); }

// Made before main, so it is destroyed after cudart has shut down. The free may fail, but not
// crash.
inline struct FreedAtExit {
  int* block = nullptr;
  ~FreedAtExit() {
    if (block != nullptr) cudaFree(block);
  }
} freed_at_exit;

CASE(global_destructor_may_free) { freed_at_exit.block = device_block(kMiB); }

}  // namespace gpumem::test
