#include "core/os/modules.h"

#include <link.h>

#include <array>
#include <span>

namespace gpumem {
namespace {

// glibc's struct dl_find_object, which the headers before 2.35 lack.
struct FoundObject {
  uint64_t flags;
  void* start;
  void* end;
  const link_map* map;
  std::array<uint64_t, 8> rest;
};

Module module_of(const dl_phdr_info& object) {
  Module module{object.dlpi_name, object.dlpi_addr};
  for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    const uintptr_t address = object.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) module.start = address;
    if (segment.p_type == PT_DYNAMIC) module.dynamic = address;
  }
  return module;
}

}  // namespace

// Null before glibc 2.35.
[[gnu::weak, gnu::visibility("default")]] int find_object(void* address,
                                                          void* result) asm("_dl_find_object");

Module module_at(void* address) {
  if (find_object != nullptr) {
    FoundObject found{};
    if (find_object(address, &found) != 0) return {};
    return {found.map->l_name, found.map->l_addr, reinterpret_cast<uintptr_t>(found.start),
            reinterpret_cast<uintptr_t>(found.map->l_ld)};
  }
  struct Search {
    uintptr_t address;
    Module found;
  } search{reinterpret_cast<uintptr_t>(address), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* data) {
        Search& wanted = *static_cast<Search*>(data);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type == PT_LOAD &&
              wanted.address - object->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            wanted.found = module_of(*object);
            return 1;
          }
        }
        return 0;
      },
      &search);
  return search.found;
}

}  // namespace gpumem
