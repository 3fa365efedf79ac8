// Reads what the loader has mapped of a program or a library, without asking the loader.
#pragma once

#include <elf.h>

#include <span>
#include <string>
#include <string_view>

#include "core/os/modules.h"

namespace gpumem {

// Valid while the module stays loaded, as one that is on the calling thread's stack does. It has no
// lock, and makes no system call.
class ModuleImage {
 public:
  explicit ModuleImage(const Module& module);

  // Raw bytes. Empty if the module has none.
  std::string_view build_id() const;

  // Bytes that tell it from another file that is later loaded in its place: the build id, or else
  // the program headers.
  std::string_view fingerprint() const;

  // A function or variable that the module itself defines and exports, or null.
  void* find(std::string_view name) const;

 private:
  bool is_mapped(const Elf64_Phdr& part) const;
  template <typename Entry>
  const Entry* table(int64_t tag) const;

  Module module_;
  std::span<const Elf64_Phdr> segments_;  // Empty if they are not where they usually are.
};

std::string hexadecimal(std::string_view bytes);

}  // namespace gpumem
