#include "core/os/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>
#include <thread>

#include "core/base/system_calls.h"
#include "core/base/time.h"
#include "core/os/descriptor.h"

namespace gpumem {
namespace {

constexpr int kMillisecondsInAHurry = 250;
constexpr int kMillisecondsForProgramsOutput = 1000;
constexpr int kMostRefusals = 100;
constexpr Duration kPauseAfterRefusal = std::chrono::milliseconds(2);

constinit std::atomic<int> hurries{0};
constinit std::atomic<bool> output_is_stuck{false};
constinit bool stderr_remembered = false;
constinit std::optional<FileId> first_stderr;

bool stderr_is_for_messages() {
  const std::optional<FileId> current = file_id(STDERR_FILENO);
  if (!current) return false;
  if (!stderr_remembered || current == first_stderr) return true;
  // It was redirected. Accept what looks deliberate: a terminal, 2>&1, or a log.
  return isatty(STDERR_FILENO) != 0 || current == file_id(STDOUT_FILENO) ||
         (fcntl(STDERR_FILENO, F_GETFL) & O_APPEND) != 0;
}

// Whoever reads the program's output may do so only once the program has ended.
bool wait_for_room(int descriptor) {
  const bool is_programs = descriptor <= STDERR_FILENO;
  const int patience = is_programs && output_is_stuck ? 0
                       : hurries > 0                  ? kMillisecondsInAHurry
                                                      : kMillisecondsForProgramsOutput;
  const Time end = now() + std::chrono::milliseconds(patience);
  pollfd room{descriptor, POLLOUT, 0};
  int ready = 0;
  while ((ready = poll(&room, 1, std::min(patience, 50))) <= 0 && now() < end) continue;
  if (is_programs) output_is_stuck = ready <= 0;
  return ready > 0;
}

// A terminal with a little room would take the start of a text, and then block. This opens it anew,
// since O_NONBLOCK on the program's descriptor would reach the program too.
int terminal_that_never_blocks(int descriptor) {
  if (descriptor > STDERR_FILENO || isatty(descriptor) == 0) return -1;
  const char* path = descriptor == STDOUT_FILENO ? "/proc/self/fd/1" : "/proc/self/fd/2";
  // After su, the terminal is another user's, and only this name still opens it.
  return open(tcgetsid(descriptor) == getsid(0) ? "/dev/tty" : path,
              O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

int open_and_write(const std::string& path, int flags, std::string_view text,
                   std::optional<mode_t> mode = std::nullopt) {
  const int descriptor = open_for_writing(path, flags);
  if (descriptor < 0) return errno;
  if (mode) fchmod(descriptor, *mode);
  const int error = write_without_signals(descriptor, text);
  return close(descriptor) != 0 && error == 0 ? errno : error;
}

}  // namespace

bool is_stream_path(const std::string& path) {
  const OwnSystemCalls own;
  struct stat status {};
  return path.starts_with("/proc/") || path.starts_with("/dev/std") ||
         path.starts_with("/dev/fd/") ||
         (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

int open_for_writing(const std::string& path, int flags) {
  const NoCancellation no_cancellation;
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK | flags, 0666);
  if (descriptor >= 0) fcntl(descriptor, F_SETFL, flags & O_APPEND);
  return descriptor;
}

std::string contents_of(const std::string& path) {
  const OwnSystemCalls own;
  return contents_of(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get());
}

std::optional<mode_t> mode_of(const std::string& path) {
  const OwnSystemCalls own;
  struct stat status {};
  const bool is_plain = lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  return is_plain ? std::optional(status.st_mode & 0777) : std::nullopt;
}

std::string contents_of(int descriptor) {
  const OwnSystemCalls own;
  std::string text;
  std::string buffer(4096, '\0');  // The thread's stack may be small.
  for (ssize_t count = 0; (count = read(descriptor, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  return text;
}

int write_without_signals(int descriptor, std::string_view text) {
  const OwnSystemCalls own;
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  sigset_t blocked = fatal;
  sigaddset(&blocked, SIGTTOU);  // It would stop a background job whose terminal has `tostop` set.
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  struct stat status {};
  const bool is_file = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const Descriptor terminal(terminal_that_never_blocks(descriptor));
  const int target = terminal.get() >= 0 ? terminal.get() : descriptor;
  // Poll promises a pipe room for PIPE_BUF bytes, and a terminal that may block only a little.
  const size_t piece = terminal.get() < 0 && isatty(descriptor) != 0 ? 1 : PIPE_BUF;
  int error = 0;
  int refusals = 0;  // Another writer can take the room first, or be holding the terminal.
  while (!text.empty() && error == 0) {
    const bool may_give_up = !is_file && (hurries > 0 || descriptor <= STDERR_FILENO);
    if (may_give_up && !wait_for_room(descriptor)) {
      error = EAGAIN;
      break;
    }
    const ssize_t written =
        write(target, text.data(), std::min<size_t>(text.size(), may_give_up ? piece : SIZE_MAX));
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno != EINTR && (errno != EAGAIN || ++refusals > kMostRefusals)) {
      error = errno;
    } else if (errno == EAGAIN) {
      std::this_thread::sleep_for(kPauseAfterRefusal);
    }
  }
  const timespec no_wait{};
  if (error == EPIPE || error == EFBIG) sigtimedwait(&fatal, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

InAHurry::InAHurry() { ++hurries; }
InAHurry::~InAHurry() { --hurries; }

std::string error_text(int error) {
  // For another language, strerror may open a character set's library.
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  return strerror_l(error, english);
}

void remember_stderr() {
  const OwnSystemCalls own;
  first_stderr = file_id(STDERR_FILENO);
  stderr_remembered = true;
}

void write_to_stderr(std::string_view text) {
  const OwnSystemCalls own;
  if (stderr_is_for_messages()) write_without_signals(STDERR_FILENO, text);
}

void warn(std::string_view message) { write_to_stderr("gpumem: " + std::string(message) + "\n"); }

void refuse(std::string_view message) {
  const OwnSystemCalls own;
  std::fflush(stdout);
  warn(message);
  _exit(kBadSettingsStatus);  // Exit handlers would call CUDA again from inside this call.
}

int write_file(const std::string& path, std::string_view text, std::optional<mode_t> mode) {
  const OwnSystemCalls own;
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    return open_and_write(path, is_stream_path(path) ? O_APPEND : O_CREAT | O_TRUNC, text);
  }
  const std::string draft = path + "." + std::to_string(getpid()) + ".part";
  unlink(draft.c_str());
  int error = open_and_write(draft, O_CREAT | O_EXCL, text, mode ? mode : mode_of(path));
  if (error == 0 && rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) unlink(draft.c_str());
  return error;
}

}  // namespace gpumem
