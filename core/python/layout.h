// Where each version of CPython keeps what is read here, in bytes from each structure's start.
// These hold for release builds with the GIL, on 64-bit Linux, and for every patch release.
#pragma once

#include <array>
#include <cstddef>

namespace gpumem {

struct PythonLayout {
  int minor;

  // PyThreadState, and until 3.12 the CFrame that each run of the evaluation loop has on its stack.
  size_t thread_frame;
  size_t thread_cframe;
  size_t cframe_frame;
  size_t cframe_previous;

  // PyFrameObject in 3.10, and then _PyInterpreterFrame.
  size_t frame_previous;
  size_t frame_code;
  size_t frame_instruction;
  size_t frame_entry;  // is_entry in 3.11, and then owner.

  // PyCodeObject. Since 3.11 its instructions follow it, and its name is the qualified one.
  size_t code_bytes;
  size_t code_file;
  size_t code_name;
  size_t code_first_line;
  size_t code_line_table;
  size_t code_first_traceable;

  // The sizes of PyASCIIObject and PyCompactUnicodeObject.
  size_t ascii_bytes;
  size_t compact_bytes;
};

// A field that a version does not have is 0.
// clang-format off
inline constexpr std::array kPythonLayouts{
    //               thread and CFrame   frame              code                           string
    PythonLayout{10,  24, 48, 0,  8,     24, 32, 96,  0,    176, 104, 112, 40, 120,   0,   48, 72},
    PythonLayout{11,   0, 56, 8, 16,     48, 32, 56, 68,    184, 112, 128, 72, 136, 168,   48, 72},
    PythonLayout{12,   0, 56, 0,  8,      8,  0, 56, 70,    192, 112, 128, 68, 136, 176,   40, 56},
    PythonLayout{13,  72,  0, 0,  0,      8,  0, 56, 70,    200, 112, 128, 68, 136, 184,   40, 56},
    PythonLayout{14,  72,  0, 0,  0,      8,  0, 56, 74,    208, 112, 128, 68, 136, 192,   40, 56},
};
// clang-format on

// The same in all of them.
inline constexpr size_t kPythonLengthAt = 16;  // Of a string, or of bytes.
inline constexpr size_t kPythonStringStateAt = 32;
inline constexpr size_t kPythonBytesAt = 32;
inline constexpr size_t kPythonBasicSizeAt = 32;  // In a type.

}  // namespace gpumem
