#include "tools/cli/utf16.h"

#include <locale>

#include "tools/analysis/source.h"

namespace gpumem {

Utf16Decoder::Utf16Decoder(std::streambuf& source)
    : source_(source), little_endian_(source.sbumpc() == 0xFF) {
  source_.sbumpc();
}

bool Utf16Decoder::read_unit() {
  const int first = source_.sbumpc();
  const int second = source_.sbumpc();
  if (second == traits_type::eof()) return false;
  units_ += static_cast<char16_t>(little_endian_ ? first | second << 8 : second | first << 8);
  return true;
}

Utf16Decoder::int_type Utf16Decoder::underflow() {
  using Converter = std::codecvt<char16_t, char8_t, std::mbstate_t>;
  while (units_.size() < kPiece && read_unit()) {
  }
  std::mbstate_t state{};
  const char16_t* rest = nullptr;
  char8_t* end = nullptr;
  const Converter::result result = std::use_facet<Converter>(std::locale::classic())
                                       .out(state, units_.data(), units_.data() + units_.size(),
                                            rest, decoded_.begin(), decoded_.end(), end);
  units_.erase(0, rest - units_.data());
  if (end == decoded_.data()) {
    if (result == Converter::error) throw ReadError("its UTF-16 is damaged");
    return traits_type::eof();
  }
  char* begin = reinterpret_cast<char*>(decoded_.data());
  setg(begin, begin, reinterpret_cast<char*>(end));
  return traits_type::to_int_type(*begin);
}

}  // namespace gpumem
