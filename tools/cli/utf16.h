// Text that Windows saved, read as if it had not been.
#pragma once

#include <array>
#include <streambuf>
#include <string>

namespace gpumem {

// Gives as UTF-8 what `source` has as UTF-16, after a byte order mark. Throws a ReadError.
class Utf16Decoder : public std::streambuf {
 public:
  explicit Utf16Decoder(std::streambuf& source);

 private:
  int_type underflow() override;
  bool read_unit();

  static constexpr size_t kPiece = 2048;

  std::streambuf& source_;
  bool little_endian_;
  std::u16string units_;  // Read, and not yet decoded.
  std::array<char8_t, 3 * kPiece> decoded_{};
};

}  // namespace gpumem
