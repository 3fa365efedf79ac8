#include "core/os/loaded_object.h"

#include <gtest/gtest.h>

#include <bit>
#include <set>

namespace gpumem {
namespace {

TEST(LoadedObject, FindsEachFunctionThatItsTableListsByName) {
  size_t checked = 0;
  LoadedObject::for_each([&](const LoadedObject& object) {
    // A name may have several versions.
    std::set<std::pair<std::string_view, void*>> listed;
    for (const Elf64_Sym& symbol : object.symbols()) {
      void* address = object.address_of(symbol);
      if (address != nullptr && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL)
        listed.emplace(object.name_of(symbol), address);
    }
    for (const auto& [name, address] : listed)
      EXPECT_TRUE(listed.contains({name, object.definition(name)})) << name;
    checked += listed.size();
    EXPECT_EQ(object.definition("no library defines this"), nullptr);
  });
  EXPECT_GT(checked, 1000);
}

TEST(LoadedObject, IsFoundByItsFirstAddressButNotByTheStack) {
  std::vector<std::pair<Extent, std::string>> objects;
  LoadedObject::for_each(
      [&](const LoadedObject& object) { objects.emplace_back(object.extent(), object.path()); });
  for (const auto& [extent, path] : objects) {
    const auto found = LoadedObject::containing(std::bit_cast<void*>(extent.begin));
    EXPECT_EQ(found ? found->path() : "none", path);
  }
  EXPECT_FALSE(LoadedObject::containing(__builtin_frame_address(0)));
}

}  // namespace
}  // namespace gpumem
