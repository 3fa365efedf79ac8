#include "core/stacks/stack_table.h"

#include "core/base/text.h"
#include "core/stacks/varint.h"

namespace gpumem {
namespace {

constexpr size_t kLongestPiece = 12;

// True of one frame in eight.
bool ends_piece(uint32_t frame) { return (frame * 0x9E3779B9U) >> 29 == 0; }

constexpr std::array kNamesInFrame{&Frame::module, &Frame::build_id, &Frame::function, &Frame::file,
                                   &Frame::language};
constexpr std::array kNumbersInFrame{&Frame::module_bytes, &Frame::module_modified, &Frame::offset};

}  // namespace

uint32_t StackTable::add_frame(const Frame& frame) {
  std::string bytes;
  for (const auto name : kNamesInFrame)
    append_varint(bytes, names_.add(cut_to(frame.*name, kLongestName)));
  for (const auto number : kNumbersInFrame) append_varint(bytes, frame.*number);
  append_varint(bytes, std::max(frame.line, 0));
  return frames_.add(bytes);
}

Frame StackTable::frame(uint32_t number) const {
  std::string_view bytes = frames_[number];
  Frame frame;
  for (const auto name : kNamesInFrame) frame.*name = names_[take_varint(bytes)];
  for (const auto field : kNumbersInFrame) frame.*field = take_varint(bytes);
  frame.line = static_cast<int>(take_varint(bytes));
  return frame;
}

uint32_t StackTable::add_site(std::span<const uint32_t> frames) {
  std::string site;
  std::string piece;
  size_t length = 0;
  for (const uint32_t& frame : frames) {
    append_varint(piece, frame);
    if (++length < kLongestPiece && !ends_piece(frame) && &frame != &frames.back()) continue;
    append_varint(site, pieces_.add(piece));
    piece.clear();
    length = 0;
  }
  return sites_.add(site);
}

void StackTable::frames_of(uint32_t site, std::vector<uint32_t>& frames) const {
  frames.clear();
  for (std::string_view pieces = sites_[site]; !pieces.empty();) {
    for (std::string_view piece = pieces_[take_varint(pieces)]; !piece.empty();)
      frames.push_back(take_varint(piece));
  }
}

Stack StackTable::stack(std::span<const uint32_t> frames) const {
  Stack stack;
  stack.reserve(frames.size());
  for (const uint32_t number : frames) stack.push_back(frame(number));
  return stack;
}

Stack StackTable::stack(uint32_t site) const {
  std::vector<uint32_t> frames;
  frames_of(site, frames);
  return stack(frames);
}

}  // namespace gpumem
