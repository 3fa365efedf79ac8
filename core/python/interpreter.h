// Reads the calling thread's Python frames, without the GIL.
#pragma once

#include <optional>
#include <vector>

#include "core/python/code.h"
#include "core/python/layout.h"
#include "core/stacks/module_image.h"

namespace gpumem {

struct PythonFrame {
  const char* code;
  ptrdiff_t instruction;
  // An address in the native frame of the evaluation loop that runs it.
  uintptr_t anchor;
};

// The caller may hold a framework's lock, so taking the GIL could deadlock. It is not needed: only
// a thread itself changes its frames, and they keep their code alive. Nothing here writes to the
// interpreter's memory, or takes a lock.
//
// Use one only on a thread that has its module on the stack.
class Interpreter {
 public:
  static constexpr size_t kMostFrames = 2048;

  // Nothing if the module holds no Python. Nor if it holds one that cannot be read, and then
  // `unknown` says what that is.
  static std::optional<Interpreter> in(const ModuleImage& image, std::string& unknown);

  // Innermost first. None on a thread that is running no Python below `stack_end`, or once the
  // interpreter is shutting down.
  void read_frames(uintptr_t stack_end, std::vector<PythonFrame>& frames) const;
  PythonCode code_of(const PythonFrame& frame) const;

  // From then on it frees what other threads may still be using.
  bool is_shutting_down() const { return is_finalizing_() != 0; }

 private:
  Interpreter() = default;

  std::optional<PythonFrame> running_in(const char* frame) const;
  PythonString string_at(const char* object) const;

  PythonLayout layout_{};
  const char* (*this_thread_)() = nullptr;
  int (*is_finalizing_)() = nullptr;
};

}  // namespace gpumem
