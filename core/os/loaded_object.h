// Reads and redirects the tables that the loader keeps in memory for a program or a library.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/base/function_ref.h"

namespace gpumem {

// The addresses that an object takes up. Unlike a LoadedObject, it may outlive the object.
struct Extent {
  uintptr_t begin = UINTPTR_MAX;
  uintptr_t end = 0;

  bool contains(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) >= begin &&
           reinterpret_cast<uintptr_t>(address) < end;
  }
};

// A view of one loaded ELF object, valid while that stays loaded. Nothing here changes what
// dlerror() returns or waits for a library's constructors. It has no lock: callers that write must
// exclude each other.
class LoadedObject {
 public:
  // Visits the objects in the order in which they were loaded. `visit` must not call the loader.
  static void for_each(FunctionRef<void(const LoadedObject&)> visit);
  static std::optional<LoadedObject> containing(const void* address);

  bool contains(const void* address) const;
  Extent extent() const;
  const char* path() const { return path_; }  // Empty for the program itself.
  std::string_view soname() const;

  // The dynamic symbol table, which answers every later dlsym and binding.
  std::span<Elf64_Sym> symbols() const;
  const char* name_of(const Elf64_Sym& symbol) const;
  void* address_of(const Elf64_Sym& symbol) const;  // Null unless it is a function defined here.
  void* definition(std::string_view name) const;    // The same for a function or a variable.
  void set_address(Elf64_Sym& symbol, void* address) const;  // Only within while_writable().

  // Visits each place where the loader stores a symbol's address for this object's use.
  void for_each_binding(FunctionRef<void(const Elf64_Sym&, void** slot)> visit) const;

  // Runs `write` while `bytes`, which lie in one segment, can be written. False if the system
  // refuses, and then `write` has not run.
  bool while_writable(std::span<const std::byte> bytes, FunctionRef<void()> write) const;

 private:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), path_(info.dlpi_name), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  const Elf64_Phdr* segment_at(uintptr_t address, uint32_t type) const;
  uint64_t dynamic_value(int64_t tag) const;  // 0 if there is no such entry.
  template <typename Entry>
  Entry* table(int64_t tag) const;
  size_t symbol_count() const;
  std::span<Elf64_Sym> candidates_for(std::string_view name) const;

  uintptr_t base_;
  const char* path_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace gpumem
