// Files from inside someone else's process: no stdio, no signal, no stray bytes in their files.
// None of these is a cancellation point, and only open_for_writing() changes errno.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace gpumem {

// The exit status for settings that cannot be honoured: EX_CONFIG.
inline constexpr int kBadSettingsStatus = 78;

// Notes which file stderr is. A program that later closes it may open its own data as descriptor 2.
void remember_stderr();

// A pipe, a device, or a name such as /dev/stdout, which may lead to the program's own output.
bool is_stream_path(const std::string& path);

// As open(), but a FIFO that nobody reads fails at once.
int open_for_writing(const std::string& path, int flags);

// Empty if it cannot be read.
std::string contents_of(const std::string& path);
std::string contents_of(int descriptor);

// The permissions of a regular file. Nothing for anything else, or a link.
std::optional<mode_t> mode_of(const std::string& path);

// A closed pipe or a file size limit would raise a signal. It gives up on a stdout or stderr that
// takes nothing for a second. Returns 0 or an errno value.
int write_without_signals(int descriptor, std::string_view text);

// While one exists, that gives up on any pipe or terminal that takes nothing for a quarter of a
// second.
struct InAHurry {
  InAHurry();
  ~InAHurry();
  InAHurry(const InAHurry&) = delete;
  InAHurry& operator=(const InAHurry&) = delete;
};

// As strerror(), but it never takes the loader's lock.
std::string error_text(int error);

void write_to_stderr(std::string_view text);

// Prints "gpumem: MESSAGE" as one line.
void warn(std::string_view message);

// Prints the message and ends the process with kBadSettingsStatus.
[[noreturn]] void refuse(std::string_view message);

// Replaces a regular file whole or not at all, and appends to anything else, such as a pipe.
// The new file has `mode`, or else the old one's. Returns 0 or an errno value.
int write_file(const std::string& path, std::string_view text,
               std::optional<mode_t> mode = std::nullopt);

}  // namespace gpumem
