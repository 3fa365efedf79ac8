#include "core/os/loaded_object.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace gpumem {
namespace {

template <typename Type>
Type* at_address(uintptr_t address) {
  return reinterpret_cast<Type*>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool stores_an_address(const Elf64_Rela& relocation) {
  const auto type = ELF64_R_TYPE(relocation.r_info);
#ifdef __x86_64__
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
#else
  return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64;
#endif
}

// The table at DT_GNU_HASH. The symbols of a bucket lie together, from the index that it holds.
struct GnuHash {
  explicit GnuHash(const uint32_t* header)
      : first_hashed(header[1]), buckets(header + 4 + 2 * header[2], header[0]) {}

  // Each symbol has an entry after the buckets, which is odd for the last of its bucket.
  uint32_t end_of_bucket(uint32_t index) const {
    const uint32_t* entries = buckets.data() + buckets.size();
    while (entries[index - first_hashed] % 2 == 0) ++index;
    return index + 1;
  }

  uint32_t first_hashed;
  std::span<const uint32_t> buckets;
};

}  // namespace

void LoadedObject::for_each(FunctionRef<void(const LoadedObject&)> visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* callback) {
        (*static_cast<decltype(visit)*>(callback))(LoadedObject(*info));
        return 0;
      },
      &visit);
}

std::optional<LoadedObject> LoadedObject::containing(const void* address) {
  std::optional<LoadedObject> found;
  for_each([&](const LoadedObject& object) {
    // The base rules most objects out without a look at their pages. It is negative for one that
    // was loaded below the address that it was linked for.
    if (!found && static_cast<intptr_t>(object.base_) <= reinterpret_cast<intptr_t>(address) &&
        object.contains(address))
      found = object;
  });
  return found;
}

const Elf64_Phdr* LoadedObject::segment_at(uintptr_t address, uint32_t type) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz) {
      return &segment;
    }
  }
  return nullptr;
}

bool LoadedObject::contains(const void* address) const {
  return segment_at(reinterpret_cast<uintptr_t>(address), PT_LOAD) != nullptr;
}

Extent LoadedObject::extent() const {
  Extent whole;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD) continue;
    whole.begin = std::min(whole.begin, base_ + segment.p_vaddr);
    whole.end = std::max(whole.end, base_ + segment.p_vaddr + segment.p_memsz);
  }
  return whole;
}

uint64_t LoadedObject::dynamic_value(int64_t tag) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = at_address<const Elf64_Dyn>(base_ + segment.p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The loader turns these offsets into addresses, except where the dynamic section is read-only.
template <typename Entry>
Entry* LoadedObject::table(int64_t tag) const {
  const uint64_t value = dynamic_value(tag);
  if (value == 0) return nullptr;
  return at_address<Entry>(segment_at(value, PT_LOAD) != nullptr ? value : base_ + value);
}

std::string_view LoadedObject::soname() const {
  const uint64_t offset = dynamic_value(DT_SONAME);
  return offset == 0 ? "" : table<const char>(DT_STRTAB) + offset;
}

// Only the hash tables tell.
size_t LoadedObject::symbol_count() const {
  if (const auto* classic = table<const uint32_t>(DT_HASH)) return classic[1];
  const auto* header = table<const uint32_t>(DT_GNU_HASH);
  if (header == nullptr || header[0] == 0) return 0;
  const GnuHash hashed(header);
  const uint32_t last = std::ranges::max(hashed.buckets);
  return last < hashed.first_hashed ? hashed.first_hashed : hashed.end_of_bucket(last);
}

// Reading every name of a framework's libraries would take milliseconds.
std::span<Elf64_Sym> LoadedObject::candidates_for(std::string_view name) const {
  const auto* header = table<const uint32_t>(DT_GNU_HASH);
  if (header == nullptr || header[0] == 0) return symbols();
  const GnuHash hashed(header);
  uint32_t hash = 5381;
  for (const unsigned char letter : name) hash = hash * 33 + letter;
  const uint32_t first = hashed.buckets[hash % hashed.buckets.size()];
  if (first == 0) return {};
  return {table<Elf64_Sym>(DT_SYMTAB) + first, hashed.end_of_bucket(first) - first};
}

std::span<Elf64_Sym> LoadedObject::symbols() const {
  return {table<Elf64_Sym>(DT_SYMTAB), symbol_count()};
}

const char* LoadedObject::name_of(const Elf64_Sym& symbol) const {
  return table<const char>(DT_STRTAB) + symbol.st_name;
}

void* LoadedObject::definition(std::string_view name) const {
  for (const Elf64_Sym& symbol : candidates_for(name)) {
    const int type = ELF64_ST_TYPE(symbol.st_info);
    if ((type == STT_FUNC || type == STT_OBJECT) && symbol.st_shndx != SHN_UNDEF &&
        name == name_of(symbol))
      return at_address<void>(base_ + symbol.st_value);
  }
  return nullptr;
}

void* LoadedObject::address_of(const Elf64_Sym& symbol) const {
  if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) return nullptr;
  return at_address<void>(base_ + symbol.st_value);
}

// The offset wraps around for an address below this object, and so does the loader's sum.
void LoadedObject::set_address(Elf64_Sym& symbol, void* address) const {
  __atomic_store_n(&symbol.st_value, reinterpret_cast<uintptr_t>(address) - base_,
                   __ATOMIC_RELEASE);
}

void LoadedObject::for_each_binding(FunctionRef<void(const Elf64_Sym&, void**)> visit) const {
  const auto* all_symbols = table<const Elf64_Sym>(DT_SYMTAB);
  // `skipped` relocations come first and name no symbol. A large library has millions.
  const auto scan = [&](int64_t table_tag, int64_t size_tag, size_t skipped) {
    const auto* relocations = table<const Elf64_Rela>(table_tag);
    const size_t count = dynamic_value(size_tag) / sizeof(Elf64_Rela);
    for (size_t index = skipped; relocations != nullptr && index < count; ++index) {
      const Elf64_Rela& relocation = relocations[index];
      const uintptr_t slot = base_ + relocation.r_offset;
      if (stores_an_address(relocation) && slot % alignof(void*) == 0) {
        visit(all_symbols[ELF64_R_SYM(relocation.r_info)], at_address<void*>(slot));
      }
    }
  };
  scan(DT_RELA, DT_RELASZ, dynamic_value(DT_RELACOUNT));
  scan(DT_JMPREL, DT_PLTRELSZ, 0);
}

bool LoadedObject::while_writable(std::span<const std::byte> bytes,
                                  FunctionRef<void()> write) const {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const Elf64_Phdr* segment = segment_at(start, PT_LOAD);
  if (segment == nullptr) return false;
  const auto page_of = [size = static_cast<uintptr_t>(getpagesize())](uintptr_t address) {
    return address - address % size;
  };
  // The loader has made whole pages of this part read-only, after filling it in.
  const Elf64_Phdr* sealed = segment_at(start, PT_GNU_RELRO);
  const bool is_sealed =
      sealed != nullptr && start < page_of(base_ + sealed->p_vaddr + sealed->p_memsz);
  if ((segment->p_flags & PF_W) != 0 && !is_sealed) {
    write();
    return true;
  }
  // Older linkers put tables and code in the same pages, which other threads may be running.
  const int protection = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  void* pages = at_address<void>(page_of(start));
  const size_t length = start + bytes.size() - page_of(start);
  if (mprotect(pages, length, protection | PROT_WRITE) != 0) return false;
  write();
  mprotect(pages, length, protection);
  return true;
}

}  // namespace gpumem
