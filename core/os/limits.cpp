#include "core/os/limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>

#include "core/base/units.h"
#include "core/os/output.h"

namespace gpumem {

size_t host_memory_bytes() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(); }

size_t container_memory_bytes(const std::string& root) {
  const std::string groups = "\n" + contents_of(root + "/proc/self/cgroup");
  size_t lowest = SIZE_MAX;
  const auto read_upwards = [&](const std::string& marker, const char* mount, const char* file) {
    const size_t found = groups.find(marker);
    if (found == std::string::npos) return;
    const size_t start = found + marker.size();
    std::string group = groups.substr(start, groups.find('\n', start) - start) + "/";
    for (size_t end = 0; (end = group.rfind('/')) != std::string::npos;) {
      group.resize(end);
      const std::string text =
          contents_of(std::string(root).append(mount).append(group).append(file));
      size_t limit = SIZE_MAX;  // It stays so for "max".
      std::from_chars(text.data(), text.data() + text.size(), limit);
      lowest = std::min(lowest, limit);
    }
  };
  read_upwards("\n0::", "/sys/fs/cgroup", "/memory.max");
  read_upwards(":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes");
  return lowest;
}

size_t addresses_left() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  const size_t pages = std::strtoull(contents_of("/proc/self/statm").c_str(), nullptr, 10);
  return excess(limit.rlim_cur, pages * getpagesize());
}

}  // namespace gpumem
