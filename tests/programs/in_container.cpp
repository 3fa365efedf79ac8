// Reuses many pinned blocks, frees them, and prints how many MiB stay pinned. It finds its control
// group's files under the current folder, which stands in for a container.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <string_view>

#include "tests/support/require.h"
#include "tools/sim/control.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized)
  const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  if (std::string_view(path).find("/cgroup") != std::string_view::npos) ++path;
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

int main() {
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  std::array<void*, 25> blocks{};
  for (int round = 0; round < 5; ++round) {
    for (void*& block : blocks) OK(cuMemAllocHost(&block, 4 << 20));
    for (void* block : blocks) OK(cuMemFreeHost(block));
  }
  std::printf("%d\n", static_cast<int>(gpusim_controls()->pinned_bytes() >> 20));
}
