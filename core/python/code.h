// The names and lines in a CPython code object.
#pragma once

#include <string>
#include <string_view>

namespace gpumem {

// A string as CPython stores it, with 1, 2 or 4 bytes for each character.
struct PythonString {
  std::string_view bytes;
  size_t width = 1;

  // A byte of a file's name that Python could not decode becomes that byte again.
  std::string utf8() const;
};

// Points into the interpreter's memory, so it is valid only while the code is running.
struct PythonCode {
  int minor = 0;  // Of the interpreter's version.
  PythonString name;
  PythonString file;
  int first_line = 0;
  std::string_view line_table;

  struct Line {
    int number;               // The first line, for an instruction that has none.
    size_t table_bytes_read;  // The rest of the table has no bearing on it.
  };
  Line line_of(ptrdiff_t instruction) const;
};

}  // namespace gpumem
