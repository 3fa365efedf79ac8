#include "tools/cli/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "tools/cli/failure.h"

namespace gpumem {
namespace {

std::vector<std::string> environment_for(const Child& child) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!child.variables.contains(std::string(*entry, std::strcspn(*entry, "="))))
      entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : child.variables) {
    if (!value.empty()) entries.emplace_back(name).append("=").append(value);
  }
  return entries;
}

// In a process group of its own, so that all of it can be ended. Returns 0 or an errno value.
int spawn(const Child& child, const sigset_t& mask, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  constexpr int kWrite = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, child.input.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, child.output.c_str(), kWrite, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, child.errors.c_str(), kWrite, 0600);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setsigmask(&attributes, &mask);
  const std::vector<std::string> environment = environment_for(child);
  const int error =
      posix_spawnp(&pid, child.command[0].c_str(), &files, &attributes,
                   pointers_to(child.command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

Ending run_child(const Child& child) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&awaited, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);

  const Time start = now();
  pid_t pid = 0;
  const int error = spawn(child, before, pid);
  Ending ending;
  int status = 0;
  int stopped_by = 0;
  while (error == 0 && waitpid(pid, &status, WNOHANG) == 0) {
    const timespec tick{0, 20'000'000};
    const int number = sigtimedwait(&awaited, nullptr, &tick);
    if (number > 0 && number != SIGCHLD) stopped_by = number;
    if (number != SIGCHLD && child.timeout && now() - start > *child.timeout)
      ending.timed_out = true;
    if (stopped_by != 0 || ending.timed_out) kill(-pid, SIGKILL);
  }
  ending.seconds = std::chrono::duration<double>(now() - start).count();
  ending.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) fail_to_run(child.command[0], error);
  if (stopped_by != 0) throw Failure("stopped", 128 + stopped_by);
  return ending;
}

void fail_to_run(const std::string& program, int error) {
  const bool is_here = access(program.c_str(), F_OK) == 0;
  std::string hint;
  if (is_here && program.ends_with(".py") && access(program.c_str(), X_OK) != 0)
    hint = ". Try: python " + program;
  else if (is_here && error == ENOENT && program.find('/') == std::string::npos)
    hint = ". For the one in this folder, write ./" + program;
  throw Failure("cannot run " + program + ": " + std::strerror(error) + hint,
                error == ENOENT ? 127 : 126);
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace gpumem
