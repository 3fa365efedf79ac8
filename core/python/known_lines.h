// Recognises a Python frame that has been seen before, without decoding its names and its line.
#pragma once

#include <tsl/robin_map.h>

#include "core/base/address.h"
#include "core/base/function_ref.h"
#include "core/model/call_site.h"
#include "core/python/interpreter.h"

namespace gpumem {

// A code object can be freed, and another made at its address. So an address only finds an entry.
// That has a copy of all that the frame was worked out from, and counts only if the code still
// agrees with it. Not thread-safe.
class KnownLines {
 public:
  // `add` gives a new frame its number.
  uint32_t number_of(const PythonFrame& frame, const PythonCode& code,
                     FunctionRef<uint32_t(const Frame&)> add) {
    const Key key{frame.code, frame.instruction};
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.is_of(code)) return found->second.number;

    const PythonCode::Line line = code.line_of(frame.instruction);
    Frame named;
    named.language = kPython;
    named.function = code.name.utf8();
    named.file = code.file.utf8();
    named.line = line.number;
    Entry entry{std::string(code.name.bytes),
                std::string(code.file.bytes),
                std::string(code.line_table.substr(0, line.table_bytes_read)),
                code.name.width,
                code.file.width,
                code.first_line,
                add(named)};
    bytes_ += sizeof entry + entry.name.size() + entry.file.size() + entry.line_table.size();
    if (bytes_ > kMostBytes) *this = {};
    return (entries_[key] = std::move(entry)).number;
  }

 private:
  using Key = std::pair<const char*, ptrdiff_t>;

  struct KeyHash {
    size_t operator()(const Key& key) const {
      return AddressHash()(reinterpret_cast<Address>(key.first) + 2 * key.second);
    }
  };

  struct Entry {
    std::string name;
    std::string file;
    std::string line_table;
    size_t name_width;
    size_t file_width;
    int first_line;
    uint32_t number;

    bool is_of(const PythonCode& code) const {
      return first_line == code.first_line && name_width == code.name.width &&
             file_width == code.file.width && name == code.name.bytes && file == code.file.bytes &&
             code.line_table.starts_with(line_table);
    }
  };

  static constexpr size_t kMostBytes = size_t{2} << 20;

  tsl::robin_map<Key, Entry, KeyHash> entries_;
  size_t bytes_ = 0;
};

}  // namespace gpumem
