// Gives frames their names, files and lines.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "core/base/function_ref.h"
#include "core/model/call_site.h"

namespace gpumem {

// Without libdw, or without the very files that ran, frames stay as they are. It needs a large
// stack, so inside someone else's process, use it through with_symbolizer().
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

  // The modules so far whose paths now lead to other files.
  const std::set<std::string>& changed() const { return changed_; }

 private:
  class Module;

  // By path, build id, size and time: one path can have held several files in one run.
  std::map<std::tuple<std::string, std::string, uint64_t, uint64_t>, std::unique_ptr<Module>>
      modules_;
  std::set<std::string> changed_;
};

// Calls `use` on another thread, and waits for it. If no thread can start, it is not called. It
// cannot use the process's descriptors, other than the standard three.
void with_symbolizer(FunctionRef<void(Symbolizer&)> use);

}  // namespace gpumem
