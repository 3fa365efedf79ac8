#include "core/python/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace gpumem {
namespace {

constexpr uint32_t kFinalRelease = 0xF;
constexpr uint8_t kOwnedByGenerator = 1;
constexpr uint8_t kFirstOwnerOnNativeStack = 3;
constexpr size_t kMostCharacters = 4096;

template <typename Value = const char*>
Value field_of(const char* object, size_t offset) {
  Value value;
  std::memcpy(&value, object + offset, sizeof value);
  return value;
}

// Read before anything that follows.
const char* acquired_from(const char* object, size_t offset) {
  return __atomic_load_n(reinterpret_cast<const char* const*>(object + offset), __ATOMIC_ACQUIRE);
}

// As PY_VERSION_HEX. 3.10 does not export it, and is the first with Py_NewRef.
uint32_t python_version(const ModuleImage& image) {
  if (const void* version = image.find("Py_Version")) return *static_cast<const uint64_t*>(version);
  return image.find("Py_NewRef") != nullptr ? 0x030A00F0 : 0;
}

}  // namespace

std::optional<Interpreter> Interpreter::in(const ModuleImage& image, std::string& unknown) {
  const auto refuse_as = [&](std::string what) { return unknown = std::move(what), std::nullopt; };
  if (image.find("PyPy_IsInitialized") != nullptr) return refuse_as("PyPy");
  if (image.find("Py_IsInitialized") == nullptr) return std::nullopt;
  const uint32_t version = python_version(image);
  if (version == 0) return refuse_as("a Python older than 3.10");
  const int minor = static_cast<int>((version >> 16) & 0xFF);
  const std::string name = fmt::format("Python {}.{}", version >> 24, minor);
  const auto* layout = std::find_if(kPythonLayouts.begin(), kPythonLayouts.end(),
                                    [&](const PythonLayout& each) { return each.minor == minor; });
  if (version >> 24 != 3 || layout == kPythonLayouts.end()) return refuse_as(name);
  if (((version >> 4) & 0xF) != kFinalRelease) return refuse_as("a pre-release of " + name);
  if (image.find("_Py_DecRefShared") != nullptr) return refuse_as("a free-threaded " + name);
  if (image.find("_Py_NegativeRefcount") != nullptr) return refuse_as("a debug build of " + name);

  const auto* code_type = static_cast<const char*>(image.find("PyCode_Type"));
  void* this_thread = image.find("PyGILState_GetThisThreadState");
  void* is_finalizing = image.find(minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
  if (code_type == nullptr || this_thread == nullptr || is_finalizing == nullptr ||
      field_of<size_t>(code_type, kPythonBasicSizeAt) != layout->code_bytes) {
    return refuse_as("an unusual build of " + name);
  }
  Interpreter found;
  found.layout_ = *layout;
  found.this_thread_ = reinterpret_cast<decltype(this_thread_)>(this_thread);
  found.is_finalizing_ = reinterpret_cast<decltype(is_finalizing_)>(is_finalizing);
  return found;
}

void Interpreter::read_frames(uintptr_t stack_end, std::vector<PythonFrame>& frames) const {
  frames.clear();
  const char* thread = is_shutting_down() ? nullptr : this_thread_();
  if (thread == nullptr) return;
  const int minor = layout_.minor;
  const char* cframe = minor <= 12 ? acquired_from(thread, layout_.thread_cframe) : nullptr;
  const char* frame =
      layout_.thread_frame != 0 ? acquired_from(thread, layout_.thread_frame) : nullptr;
  // Shutting down frees a daemon thread's state, though not its frames. If that has begun by now,
  // what was just read may be anything.
  if (is_shutting_down()) return;
  const auto is_on_stack = [&](uintptr_t address) {
    return address > reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) && address < stack_end;
  };
  if (minor <= 12 && !is_on_stack(reinterpret_cast<uintptr_t>(cframe))) return;
  if (layout_.thread_frame == 0) frame = field_of(cframe, layout_.cframe_frame);

  size_t anchored = 0;
  const auto anchor_at = [&](const char* place) {
    while (anchored < frames.size()) frames[anchored++].anchor = reinterpret_cast<uintptr_t>(place);
  };
  for (; frame != nullptr && anchored < kMostFrames;
       frame = field_of(frame, layout_.frame_previous)) {
    // Since 3.12, each run of the loop begins with a frame that has no code, on its native stack.
    if (minor >= 12 && field_of<uint8_t>(frame, layout_.frame_entry) >= kFirstOwnerOnNativeStack) {
      anchor_at(frame);
      continue;
    }
    if (frames.size() < kMostFrames) {
      if (const std::optional<PythonFrame> running = running_in(frame)) frames.push_back(*running);
    }
    // Before that, the outermost frame of a run is marked. In 3.10 each frame has its own run.
    if (minor == 10 || (minor == 11 && field_of<uint8_t>(frame, layout_.frame_entry) != 0)) {
      anchor_at(cframe);
      if (is_on_stack(reinterpret_cast<uintptr_t>(cframe)))
        cframe = field_of(cframe, layout_.cframe_previous);
    }
  }
}

// Nothing for a frame that a traceback would leave out, as it has not reached its first line.
std::optional<PythonFrame> Interpreter::running_in(const char* frame) const {
  if (layout_.minor == 10) {
    const int instruction = std::max(field_of<int>(frame, layout_.frame_instruction), 0);
    return PythonFrame{field_of(frame, layout_.frame_code), instruction, 0};
  }
  // Since 3.14 the lowest bits of a reference are flags.
  const char* code = field_of(frame, layout_.frame_code);
  code -= reinterpret_cast<uintptr_t>(code) % alignof(void*);
  if (code == nullptr) return std::nullopt;
  const ptrdiff_t instruction =
      (field_of(frame, layout_.frame_instruction) - (code + layout_.code_bytes)) / 2;
  const size_t owner = layout_.frame_entry + (layout_.minor == 11 ? 1 : 0);
  if (field_of<uint8_t>(frame, owner) != kOwnedByGenerator &&
      instruction < field_of<int>(code, layout_.code_first_traceable)) {
    return std::nullopt;
  }
  return PythonFrame{code, instruction, 0};
}

PythonCode Interpreter::code_of(const PythonFrame& frame) const {
  const char* table = field_of(frame.code, layout_.code_line_table);
  return {layout_.minor,
          string_at(field_of(frame.code, layout_.code_name)),
          string_at(field_of(frame.code, layout_.code_file)),
          field_of<int>(frame.code, layout_.code_first_line),
          {table + kPythonBytesAt, field_of<size_t>(table, kPythonLengthAt)}};
}

PythonString Interpreter::string_at(const char* object) const {
  const auto state = field_of<uint8_t>(object, kPythonStringStateAt);
  const size_t width = (state >> 2) & 7;
  if (width != 1 && width != 2 && width != 4) return {};
  const bool is_compact = (state & 0x20) != 0;
  const bool is_ascii = (state & 0x40) != 0;
  // An instance of a subclass of str keeps its characters elsewhere.
  const char* characters = !is_compact
                               ? field_of(object, layout_.compact_bytes)
                               : object + (is_ascii ? layout_.ascii_bytes : layout_.compact_bytes);
  const size_t length = std::min(field_of<size_t>(object, kPythonLengthAt), kMostCharacters);
  return {{characters, length * width}, width};
}

}  // namespace gpumem
