// The ways to end a process that run no exit handlers: _exit and exec.
#include <alloca.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "shim/process.h"

// For next_dlsym().
#include "shim/libcuda.h"

namespace gpumem {
namespace {

using Arguments = char* const*;

// What the program would have called. They are looked up at load, since their callers may be in a
// signal handler or the child of a vfork.
struct NextEndings {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUMEM_NEXT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(next_dlsym()(RTLD_NEXT, #name))
  // NOLINTEND(bugprone-macro-parentheses)
  GPUMEM_NEXT(_exit);
  GPUMEM_NEXT(_Exit);
  GPUMEM_NEXT(execv);
  GPUMEM_NEXT(execve);
  GPUMEM_NEXT(execvp);
  GPUMEM_NEXT(execvpe);
  GPUMEM_NEXT(fexecve);
#undef GPUMEM_NEXT
  // Null before glibc 2.34.
  int (*execveat)(int, const char*, Arguments, Arguments,
                  int) = reinterpret_cast<decltype(execveat)>(next_dlsym()(RTLD_NEXT, "execveat"));
};

const NextEndings& next_endings() {
  static const NextEndings next;
  return next;
}

[[gnu::constructor]] void find_next_endings() { next_endings(); }

bool can_run(const char* path) { return access(path, X_OK) == 0; }

// It takes no more of the stack than the path needs, as that may be a signal handler's.
[[gnu::noinline]] bool can_run_in(std::string_view folder, std::string_view file) {
  if (folder.size() + file.size() >= PATH_MAX) return false;
  char* path = static_cast<char*>(alloca(folder.size() + file.size() + 2));
  char* end = std::copy(folder.begin(), folder.end(), path);
  if (!folder.empty()) *end++ = '/';
  *std::copy(file.begin(), file.end(), end) = '\0';
  return can_run(path);
}

bool can_run_from_path(const char* file) {
  const char* folders = std::getenv("PATH");
  if (folders == nullptr || std::strchr(file, '/') != nullptr)
    return folders == nullptr || can_run(file);
  for (const char* end = nullptr;; folders = end + 1) {
    end = strchrnul(folders, ':');
    if (can_run_in({folders, end}, file)) return true;
    if (*end == '\0') return false;
  }
}

// A program may try many files that are not there, and each would get a report.
int replace_process(const char* file, bool (*may_work)(const char*), auto exec) {
  if (!has_report() || (file != nullptr && !may_work(file)) || !begin_ending(AbruptEnd::kExec))
    return exec();
  const int result = exec();
  take_back_ending();
  return result;
}

// A signal's handler that calls _exit while the report is made comes too late to choose the status.
int status_after_report(int status) {
  static constinit std::atomic<int64_t> first{INT64_MAX};
  if (!has_report()) return status;
  int64_t none = INT64_MAX;
  first.compare_exchange_strong(none, status);
  begin_ending(AbruptEnd::kExit);
  return static_cast<int>(first);
}

// For the forms of exec that take a list. `call` gets it as an array, and may read on in `rest`.
int with_listed(const char* first, va_list rest, auto call) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto* words = static_cast<const char**>(alloca(count * sizeof(char*)));
  words[0] = first;
  for (size_t i = 1; i < count; ++i) words[i] = va_arg(rest, const char*);
  return call(const_cast<Arguments>(words), rest);
}

}  // namespace
}  // namespace gpumem

using gpumem::Arguments, gpumem::can_run, gpumem::can_run_from_path, gpumem::next_endings,
    gpumem::replace_process;

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,clang-analyzer-valist.*)
extern "C" {

void _exit(int status) {
  next_endings()._exit(gpumem::status_after_report(status));
  __builtin_unreachable();
}

void _Exit(int status) noexcept {
  next_endings()._Exit(gpumem::status_after_report(status));
  __builtin_unreachable();
}

int execv(const char* path, Arguments words) noexcept {
  return replace_process(path, can_run, [&] { return next_endings().execv(path, words); });
}

int execve(const char* path, Arguments words, Arguments variables) noexcept {
  return replace_process(path, can_run,
                         [&] { return next_endings().execve(path, words, variables); });
}

int execvp(const char* file, Arguments words) noexcept {
  return replace_process(file, can_run_from_path,
                         [&] { return next_endings().execvp(file, words); });
}

int execvpe(const char* file, Arguments words, Arguments variables) noexcept {
  return replace_process(file, can_run_from_path,
                         [&] { return next_endings().execvpe(file, words, variables); });
}

int fexecve(int file, Arguments words, Arguments variables) noexcept {
  return replace_process(nullptr, can_run,
                         [&] { return next_endings().fexecve(file, words, variables); });
}

int execveat(int folder, const char* path, Arguments words, Arguments variables,
             int flags) noexcept {
  return replace_process(nullptr, can_run, [&] {
    const auto next = next_endings().execveat;
    return next != nullptr
               ? next(folder, path, words, variables, flags)
               : static_cast<int>(syscall(SYS_execveat, folder, path, words, variables, flags));
  });
}

#define GPUMEM_LISTED_EXEC(name, call)                                                      \
  int name(const char* path, const char* first, ...) noexcept {                             \
    va_list list;                                                                           \
    va_start(list, first);                                                                  \
    const int result = gpumem::with_listed(                                                 \
        first, list, [&](Arguments words, [[maybe_unused]] va_list rest) { return call; }); \
    va_end(list);                                                                           \
    return result;                                                                          \
  }
GPUMEM_LISTED_EXEC(execl, execv(path, words))
GPUMEM_LISTED_EXEC(execlp, execvp(path, words))
GPUMEM_LISTED_EXEC(execle, execve(path, words, va_arg(rest, Arguments)))
#undef GPUMEM_LISTED_EXEC
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,clang-analyzer-valist.*)
#pragma GCC visibility pop
