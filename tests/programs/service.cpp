// A job or a service, which ends as its first argument says. Tests find the lines by their
// comments.
#include <cuda.h>
#include <fcntl.h>
#include <pty.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "include/gpumem.h"
#include "tests/support/require.h"

namespace {

constexpr size_t kMiB = 1 << 20;
char** words = nullptr;

int number() { return words[2] == nullptr ? 0 : std::atoi(words[2]); }

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr block = 0;
  OK(cuMemAlloc(&block, bytes));
  return block;
}

// Ten allocations.
void start() {
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  allocate(100 * kMiB);  // WEIGHTS
  for (int round = 0; round < 9; ++round) OK(cuMemFree(allocate(kMiB)));
}

void die_of(int signal) {
  usleep(600'000);
  raise(signal);
}

// At once, before any state has been saved unasked.
void run_out() {
  CUdeviceptr block = 0;
  if (cuMemAlloc(&block, 4000 * kMiB) != CUDA_SUCCESS) std::abort();  // TOO MUCH
}

void execute_itself() {
  const std::string left = std::to_string(number() - 1);
  usleep(30'000);
  if (number() > 1) execlp(words[0], words[0], words[1], left.c_str(), nullptr);
}

void fail_to_execute() {
  execlp("no such program", "", nullptr);
  die_of(SIGKILL);
}

// The main thread returns, or executes another program, while the report is being made.
void lose_to_watchdog() {
  static std::atomic<bool> is_ending{false};
  std::thread([] { is_ending = true, _exit(124); }).detach();
  while (!is_ending) continue;
  usleep(100'000);
  if (number() > 0) execl("/bin/true", "true", nullptr);
}

void fill_stderr() {
  fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK);
  while (write(STDERR_FILENO, "x", 1) == 1) continue;
  fcntl(STDERR_FILENO, F_SETFL, 0);
}

// Makes stderr a terminal that nobody reads, with room for only a few more bytes.
void nearly_fill_terminal() {
  size_t fits = kMiB;
  for (int round = 0; round < 2; ++round) {
    int unread = 0;
    int terminal = 0;
    REQUIRE_EQ(openpty(&unread, &terminal, nullptr, nullptr, nullptr), 0);
    dup2(terminal, STDERR_FILENO);
    fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK);
    size_t written = 0;
    for (int pauses = 0; pauses < 3 && written + 64 < fits;) {
      write(STDERR_FILENO, "x", 1) == 1 ? ++written : (usleep(5000), ++pauses);
    }
    fits = written;
  }
  fcntl(STDERR_FILENO, F_SETFL, 0);
}

void use_up_descriptors() {
  const rlimit few{64, 64};
  REQUIRE_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  while (dup(STDOUT_FILENO) >= 0) continue;
}

// Goes on as a background job on a terminal that stops those that write. Exits with 5 if stopped.
void become_background_job() {
  int status = 0;
  int unread = 0;
  if (const pid_t session = forkpty(&unread, nullptr, nullptr, nullptr); session != 0) {
    waitpid(session, &status, 0);
    _exit(WEXITSTATUS(status));
  }
  termios modes{};
  tcgetattr(STDERR_FILENO, &modes);
  modes.c_lflag |= TOSTOP;
  REQUIRE_EQ(tcsetattr(STDERR_FILENO, TCSANOW, &modes), 0);
  if (const pid_t job = fork(); job != 0) {
    waitpid(job, &status, WUNTRACED);
    if (WIFSTOPPED(status)) kill(job, SIGKILL);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 5);
  }
  std::signal(SIGTTOU, SIG_DFL);
  setpgid(0, 0);
}

void fail_and_go_on() {
  std::signal(SIGALRM, [](int) {});
  ualarm(10'000, 10'000);
  CUdeviceptr block = 0;
  REQUIRE_EQ(cuMemAlloc(&block, kMiB * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
}

// The handler has 6 KiB beyond what the kernel needs, and a guard below them.
void execute_on_small_stack() {
  const size_t bytes = getauxval(AT_MINSIGSTKSZ) + 6144;
  auto* guard =
      static_cast<char*>(mmap(nullptr, 2 * kMiB, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  mprotect(guard + kMiB, kMiB, PROT_READ | PROT_WRITE);
  const stack_t stack{guard + kMiB, 0, bytes};
  REQUIRE_EQ(sigaltstack(&stack, nullptr), 0);
  struct sigaction action {};
  action.sa_handler = [](int) { execlp("false", "false", nullptr); };
  action.sa_flags = SA_ONSTACK;
  sigaction(SIGUSR1, &action, nullptr);
  raise(SIGUSR1);
}

// With a second thread, malloc takes its lock.
void exit_from_malloc() {
  OK(cuInit(0));
  std::thread([] {}).join();
  std::signal(SIGALRM, [](int) { _exit(3); });
  ualarm(10'000, 0);
  for (void* volatile block = nullptr;; std::free(block)) block = std::malloc(5000);
}

void drop_privileges() {
  usleep(300'000);
  REQUIRE_EQ(setuid(65534), 0);
  allocate(kMiB);
}

// Every thousandth request leaks. The cache is full early, and its entries change all the time.
void serve() {
  std::map<int, CUdeviceptr> cache;
  for (int request = 0; request < number(); ++request) {
    if (request == 1000) gpumem_mark("warm");
    CUdeviceptr& entry = cache[request % 37];
    OK(cuMemFree(std::exchange(entry, allocate(4096))));  // CACHE
    if (request % 1000 == 999) allocate(512);             // SLOW LEAK
  }
  OK(cuCtxSynchronize());
}

void leak_for_a_while() {
  for (int round = 0; round < 30; ++round, usleep(10'000)) allocate(1000);  // STEADY
}

// As Python does, it frees everything as it ends.
void clear_up_after_steps() {
  std::vector<CUdeviceptr> kept{allocate(100 * kMiB)};
  gpumem_mark("warm");
  for (int step = 0; step < 4; ++step) {
    const CUdeviceptr first = allocate(kMiB);
    const CUdeviceptr second = allocate(kMiB);
    if (number() > 0) kept.push_back(allocate(number() * kMiB));  // EACH STEP
    OK(cuMemFree(first));
    OK(cuMemFree(second));
  }
  for (const CUdeviceptr block : kept) OK(cuMemFree(block));
}

void wait_for_input() {
  usleep(300'000);
  std::puts("waiting");
  std::fflush(stdout);
  pause();
}

}  // namespace

int main(int /*count*/, char** arguments) {
  words = arguments;
  const std::string how = words[1];
  for (int worker = 0; how == "workers" && worker < 8; ++worker) {
    if (fork() == 0) start(), _exit(0);
  }
  while (wait(nullptr) > 0) continue;
  if (how == "workers") return 0;
  if (how == "exit_from_malloc") exit_from_malloc();
  if (how == "background") become_background_job();
  start();
  if (how == "grown") allocate(number() * kMiB);  // PLANTED
  const std::map<std::string, void (*)()> ways{
      {"exit", [] { std::exit(0); }},
      {"_exit", [] { _exit(0); }},
      {"quick_exit", [] { std::quick_exit(0); }},
      {"exec", [] { execl("/bin/true", "true", nullptr); }},
      {"abort", [] { die_of(SIGABRT); }},
      {"crash", [] { die_of(SIGSEGV); }},
      {"term", [] { die_of(SIGTERM); }},
      {"kill", [] { die_of(SIGKILL); }},
      {"failed_exec", fail_to_execute},
      {"missing", [] { execlp("no such program", "", nullptr); }},
      {"stuck", [] { fill_stderr(), _exit(4); }},
      {"stuck_at_exit", fill_stderr},
      {"stuck_terminal", nearly_fill_terminal},
      {"no_descriptor", [] { nearly_fill_terminal(), use_up_descriptors(), fail_and_go_on(); }},
      {"background", fail_and_go_on},
      {"stuck_at_failure", [] { fill_stderr(), fail_and_go_on(); }},
      {"small_stack", execute_on_small_stack},
      {"watchdog", [] { fill_stderr(), lose_to_watchdog(); }},
      {"run_out", run_out},
      {"again", execute_itself},
      {"drop", drop_privileges},
      {"serve", serve},
      {"clear_up", clear_up_after_steps},
      {"steady", leak_for_a_while},
      {"wait", wait_for_input}};
  if (ways.contains(how)) ways.at(how)();
}
