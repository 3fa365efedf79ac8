#include "core/stacks/module_image.h"

#include <fmt/format.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>

namespace gpumem {
namespace {

constexpr size_t kSmallestPage = 4096;

template <typename Type>
Type* mapped_at(uintptr_t address) {
  return reinterpret_cast<Type*>(address);  // NOLINT(performance-no-int-to-ptr)
}

uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const char c : name) hash = hash * 33 + static_cast<unsigned char>(c);
  return hash;
}

}  // namespace

ModuleImage::ModuleImage(const Module& module) : module_(module) {
  if (module.name[0] == '\0') {
    segments_ = {mapped_at<const Elf64_Phdr>(getauxval(AT_PHDR)), getauxval(AT_PHNUM)};
    return;
  }
  // Only the first page is known to be mapped.
  const auto* header = mapped_at<const Elf64_Ehdr>(module.start);
  if (header != nullptr && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
      header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) <= kSmallestPage) {
    segments_ = {mapped_at<const Elf64_Phdr>(module.start + header->e_phoff), header->e_phnum};
  }
}

// Tools that edit a linked file can leave a note's header pointing nowhere.
bool ModuleImage::is_mapped(const Elf64_Phdr& part) const {
  return std::any_of(segments_.begin(), segments_.end(), [&](const Elf64_Phdr& each) {
    return each.p_type == PT_LOAD && (each.p_flags & PF_R) != 0 && part.p_vaddr >= each.p_vaddr &&
           part.p_vaddr + part.p_filesz <= each.p_vaddr + each.p_filesz;
  });
}

std::string_view ModuleImage::build_id() const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_NOTE || !is_mapped(segment)) continue;
    const auto padded = [unit = size_t{segment.p_align == 8 ? 7U : 3U}](size_t bytes) {
      return (bytes + unit) & ~unit;
    };
    const auto* notes = mapped_at<const char>(module_.bias + segment.p_vaddr);
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment.p_filesz;) {
      Elf64_Nhdr note;
      std::memcpy(&note, notes + at, sizeof note);
      const size_t name = at + sizeof note;
      const size_t contents = padded(name + note.n_namesz);
      if (contents + note.n_descsz > segment.p_filesz) break;
      if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
          std::memcmp(notes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
        return {notes + contents, note.n_descsz};
      }
      at = padded(contents + note.n_descsz);
    }
  }
  return {};
}

std::string_view ModuleImage::fingerprint() const {
  const std::string_view id = build_id();
  if (!id.empty()) return id;
  return {reinterpret_cast<const char*>(segments_.data()), segments_.size_bytes()};
}

// The loader turns these offsets into addresses, except where the dynamic section is read-only.
template <typename Entry>
const Entry* ModuleImage::table(int64_t tag) const {
  const auto* entry = mapped_at<const Elf64_Dyn>(module_.dynamic);
  for (; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    const uintptr_t value = entry->d_un.d_ptr;
    if (entry->d_tag == tag)
      return mapped_at<const Entry>(value < module_.start ? module_.bias + value : value);
  }
  return nullptr;
}

void* ModuleImage::find(std::string_view name) const {
  const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
  const auto* names = table<char>(DT_STRTAB);
  if (symbols == nullptr || names == nullptr) return nullptr;
  const auto address_if_named = [&](uint32_t index) {
    const Elf64_Sym& symbol = symbols[index];
    const bool fits = symbol.st_shndx != SHN_UNDEF && names + symbol.st_name == name;
    return fits ? mapped_at<void>(module_.bias + symbol.st_value) : nullptr;
  };
  if (const auto* header = table<uint32_t>(DT_GNU_HASH); header != nullptr && header[0] > 0) {
    // After the header and a Bloom filter come buckets, and chains that each end with an odd entry.
    const uint32_t first_hashed = header[1];
    const uint32_t* buckets = header + 4 + 2 * header[2];
    const uint32_t* chains = buckets + header[0];
    uint32_t index = buckets[gnu_hash(name) % header[0]];
    for (bool more = index != 0; more; more = chains[index++ - first_hashed] % 2 == 0) {
      if (void* found = address_if_named(index)) return found;
    }
  } else if (const auto* classic = table<uint32_t>(DT_HASH)) {
    for (uint32_t index = 1; index < classic[1]; ++index) {
      if (void* found = address_if_named(index)) return found;
    }
  }
  return nullptr;
}

std::string hexadecimal(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

}  // namespace gpumem
