// Gives frames their names, files and lines.
#pragma once

#include <map>
#include <memory>

#include "core/base/function_ref.h"
#include "core/model/call_site.h"

namespace gpumem {

// Without libdw, or without the files, frames stay as they are. It needs a large stack, so inside
// someone else's process, use it through with_symbolizer().
class Symbolizer {
 public:
  Symbolizer();
  ~Symbolizer();
  Symbolizer(const Symbolizer&) = delete;
  Symbolizer& operator=(const Symbolizer&) = delete;

  // Takes the loader's lock, so that resolve() never has to.
  static void load_library();

  // Inlined calls become frames of their own, and CUDA's innermost frames are dropped.
  void resolve(Stack& stack);

 private:
  class Module;

  std::map<std::string, std::unique_ptr<Module>> modules_;
};

// Calls `use` on another thread, and waits for it. If no thread can start, it is not called. It
// cannot use the process's descriptors, other than the standard three.
void with_symbolizer(FunctionRef<void(Symbolizer&)> use);

}  // namespace gpumem
