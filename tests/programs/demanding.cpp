// Makes one demand on its threads, its descriptors or the loader, which its argument names.
// Plain CUDA meets each of them.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "include/gpumem.h"
#include "tests/support/require.h"

namespace {

CUcontext context = nullptr;

void start_cuda() {
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
}

void churn(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    CUdeviceptr block = 0;
    OK(cuMemAllocAsync(&block, 1000, CU_STREAM_PER_THREAD));
    OK(cuMemFreeAsync(block, CU_STREAM_PER_THREAD));
  }
}

// What makes gpumem unwind, look up names, ask its neighbours and print.
void get_into_trouble() {
  OK(cuCtxSetCurrent(context));
  CUdeviceptr block = 0;
  CUdeviceptr too_large = 0;
  OK(cuMemAlloc(&block, 1 << 20));  // HOLDER
  REQUIRE_EQ(cuMemAlloc(&too_large, 1ULL << 40), CUDA_ERROR_OUT_OF_MEMORY);
  REQUIRE_EQ(cuMemAlloc(&too_large, 4ULL << 30), CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFree(block));
  REQUIRE_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

void use_header() {
  static std::array<char, 1 << 16> json;
  REQUIRE_EQ(gpumem_stats_json(json.data(), json.size()) > 0, gpumem_is_loaded());
  gpumem_mark("here");
  gpumem_trim();
}

// Whether the thread was cancelled.
bool run_on_thread(void (*body)(), size_t stack_bytes = 1 << 20) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  OK(pthread_attr_setstacksize(&attributes, stack_bytes));
  const auto run = [](void* function) -> void* {
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  OK(pthread_create(&thread, &attributes, run, reinterpret_cast<void*>(body)));
  OK(pthread_join(thread, &result));
  return result == PTHREAD_CANCELED;
}

void cancel_pending() {
  static std::atomic<int> finished{0};
  REQUIRE(run_on_thread([] {
    pthread_cancel(pthread_self());
    start_cuda();
    get_into_trouble();
    use_header();
    ++finished;
    pthread_testcancel();
  }));
  // Enough to fill frames of the trace, and to contend for its lock.
  std::array<std::thread, 4> threads;
  for (std::thread& thread : threads) {
    thread = std::thread([] {
      pthread_cancel(pthread_self());
      OK(cuCtxSetCurrent(context));
      churn(20'000);
      ++finished;
    });
  }
  for (std::thread& thread : threads) thread.join();
  REQUIRE_EQ(finished, 5);
}

void exit_with_cancel_pending() {
  start_cuda();
  churn(1);
  run_on_thread([] {
    pthread_cancel(pthread_self());
    std::exit(0);
  });
  _exit(1);
}

void small_stack() {
  run_on_thread(
      [] {
        start_cuda();
        get_into_trouble();
        use_header();
        std::exit(0);
      },
      PTHREAD_STACK_MIN);
}

void errno_and_dlerror() {
  start_cuda();
  CUdeviceptr block = 0;
  OK(cuMemAlloc(&block, 1));
  OK(cuMemFree(block));
  churn(1);
  REQUIRE(dlopen("/no/such/library.so", RTLD_NOW) == nullptr);
  errno = EDOM;
  get_into_trouble();
  churn(50'000);
  REQUIRE_EQ(errno, EDOM);
  REQUIRE(dlerror() != nullptr);
}

void wait_for_worker() { std::thread(get_into_trouble).join(); }

void worker_under_loader_lock() {
  start_cuda();
  CUdeviceptr block = 0;
  OK(cuMemAlloc(&block, 1));
  OK(cuMemFree(block));
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  REQUIRE(dlopen((folder / "libin_constructor.so").c_str(), RTLD_NOW) != nullptr);
  if (dlsym(RTLD_DEFAULT, "_dl_find_object") == nullptr) return;  // All unwinding takes this lock.
  dl_iterate_phdr([](dl_phdr_info*, size_t, void*) { return wait_for_worker(), 1; }, nullptr);
}

void reuse_descriptors() {
  constexpr int kEnd = 32;
  start_cuda();
  churn(1);
  for (int number = 3; number < kEnd; ++number) close(number);
  unlink("trace");  // So that its inode may be used again.
  for (int number = 3; number < kEnd; ++number) {
    const int file = open(std::to_string(number).c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600);
    REQUIRE_EQ(pwrite(file, "data", 4, 0), 4);
    if (file != number) REQUIRE_EQ(dup2(file, number), number);
  }
  wait_for_worker();
  churn(50'000);
  const auto check = [] {
    for (int number = 3; number < kEnd; ++number) {
      struct stat status {};
      OK(fstat(number, &status));
      REQUIRE_EQ(status.st_size, 4);
      REQUIRE_EQ(lseek(number, 0, SEEK_CUR), 0);
    }
  };
  check();
  if (fork() == 0) {
    check();
    _exit(0);
  }
  int status = 0;
  wait(&status);
  OK(status);
}

void print_to_closed_stdout() {
  close(STDOUT_FILENO);
  start_cuda();
  churn(1);
  REQUIRE_EQ(write(STDOUT_FILENO, "stray", 5), -1);
  REQUIRE_EQ(errno, EBADF);
}

int descriptors_of_this_folder() {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    count += std::filesystem::equivalent(entry, ".", gone) ? 1 : 0;
  }
  return count;
}

// Needs gpumem, with a report written at intervals to "report". It forks while gpumem is waiting
// for the folder's lock.
void fork_during_report(pid_t (*make_child)()) {
  const int folder = open(".", O_RDONLY);
  OK(flock(folder, LOCK_EX));
  start_cuda();
  churn(1);
  while (descriptors_of_this_folder() < 2) usleep(1000);
  const pid_t worker = make_child();
  if (worker == 0) {
    sleep(20);
    _exit(0);
  }
  OK(flock(folder, LOCK_UN));
  while (access("report", F_OK) != 0) usleep(1000);
  OK(flock(folder, LOCK_EX));
  OK(flock(folder, LOCK_UN));
  kill(worker, SIGKILL);
}

pid_t fork_without_handlers() {
  return static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

void exit_with_signal_blocked() {
  start_cuda();
  churn(1);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
}

}  // namespace

extern "C" void run_in_constructor() { wait_for_worker(); }

// These stand for a heap so large that glibc takes too long to walk it.
extern "C" void mallinfo() { pause(); }
extern "C" void mallinfo2() { pause(); }

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> demands{
      {"cancel_pending", cancel_pending},
      {"exit_with_cancel_pending", exit_with_cancel_pending},
      {"small_stack", small_stack},
      {"errno_and_dlerror", errno_and_dlerror},
      {"worker_under_loader_lock", worker_under_loader_lock},
      {"reuse_descriptors", reuse_descriptors},
      {"print_to_closed_stdout", print_to_closed_stdout},
      {"fork_during_report", [] { fork_during_report(fork); }},
      {"clone_during_report", [] { fork_during_report(fork_without_handlers); }},
      {"exit_with_signal_blocked", exit_with_signal_blocked}};
  alarm(15);
  const auto demand = demands.find(argv[argc - 1]);
  REQUIRE(demand != demands.end());
  demand->second();
}
