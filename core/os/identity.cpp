#include "core/os/identity.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/os/output.h"

namespace gpumem {
namespace {

struct ProcessStatus {
  char state = 0;
  pid_t parent = 0;
  unsigned long long start_ticks = 0;
};

std::string read_of_process(pid_t pid, const char* file) {
  return contents_of("/proc/" + std::to_string(pid) + "/" + file);
}

std::optional<ProcessStatus> status_of(pid_t pid) {
  const std::string line = read_of_process(pid, "stat");
  ProcessStatus status;
  // Fields 3, 4 and 22. The name before them may hold anything.
  const int found =
      std::sscanf(line.c_str() + (line.rfind(')') + 1),
                  " %c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu",
                  &status.state, &status.parent, &status.start_ticks);
  return found == 3 ? std::optional(status) : std::nullopt;
}

bool has_gpumem(pid_t pid) {
  return read_of_process(pid, "maps").find("/libgpumem.so") != std::string::npos;
}

constinit std::atomic<int> noted_rank{-1};

std::optional<int> rank_in_environment() {
  // Innermost launcher first: torchrun and mpirun often run inside one Slurm task.
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                               "MV2_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    const char* text = std::getenv(variable);
    if (text == nullptr) continue;
    int rank = 0;
    const auto [end, error] = std::from_chars(text, text + std::strlen(text), rank);
    if (error == std::errc() && *end == '\0' && rank >= 0) return rank;
  }
  return std::nullopt;
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void note_rank() { noted_rank = rank_in_environment().value_or(-1); }

std::optional<int> process_rank() {
  const int rank = noted_rank;
  return rank < 0 ? std::nullopt : std::optional(rank);
}

ProcessState state_of_process(pid_t pid) {
  const std::optional<ProcessStatus> status = status_of(pid);
  if (!status || status->state == 'Z' || status->state == 'X') return ProcessState::kGone;
  return status->state == 'T' || status->state == 't' ? ProcessState::kStopped
                                                      : ProcessState::kRunning;
}

std::optional<Duration> age_of_preloaded_ancestors() {
  std::optional<ProcessStatus> oldest;
  for (pid_t pid = getppid(); pid > 0 && has_gpumem(pid); pid = oldest->parent) {
    const std::optional<ProcessStatus> status = status_of(pid);
    if (!status) break;
    oldest = status;
  }
  if (!oldest) return std::nullopt;
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  return duration_of(uptime) -
         Duration(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK) * oldest->start_ticks;
}

}  // namespace gpumem
