#include "driver/python_frames.hpp"

#include <array>
#include <atomic>
#include <filesystem>

#include "support/bytes.hpp"

// Each is null unless the program has an interpreter. None needs its lock.
extern "C" {
#pragma GCC visibility push(default)
[[gnu::weak]] const char* python_version() asm("Py_GetVersion");
[[gnu::weak]] int python_is_running() asm("Py_IsInitialized");
[[gnu::weak]] const char* python_thread() asm("PyGILState_GetThisThreadState");
[[gnu::weak]] int python_line_at(const char* code, int offset) asm("PyCode_Addr2Line");
[[gnu::weak]] int python_line_of(const char* frame) asm("PyUnstable_InterpreterFrame_GetLine");
[[gnu::weak]] const char* python_ascii(const char* text) asm("PyUnicode_AsUTF8");
[[gnu::weak]] char32_t python_letter(const char* text, long index) asm("PyUnicode_ReadChar");
[[gnu::weak]] extern const char python_code_type asm("PyCode_Type");
[[gnu::weak]] extern const char python_bytes_type asm("PyBytes_Type");
[[gnu::weak]] extern const char python_text_type asm("PyUnicode_Type");
[[gnu::weak]] extern const char python_debugging asm("_Py_NegativeRefcount");
#pragma GCC visibility pop
}

namespace unstick::driver::python_frames {
namespace {

/// Offsets.
struct Layout {
  std::string_view version;
  size_t in_thread;
  std::optional<size_t> in_c_frame;   ///< If the thread points to a C frame, which points to the first frame.
  size_t code, previous;              ///< In a frame.
  size_t file, function, line_table;  ///< In a code object.
  size_t instruction = 56;            ///< In a frame.
};

constexpr std::array layouts{
    Layout{"3.10.", 24, {}, 32, 24, 104, 112, 120, 96}, Layout{"3.11.", 56, 8, 32, 48, 112, 120, 136},
    Layout{"3.12.", 56, 0, 0, 8, 112, 120, 136},        Layout{"3.13.", 72, {}, 0, 8, 112, 120, 136},
    Layout{"3.14.", 72, {}, 0, 8, 112, 120, 136},
};

[[gnu::always_inline]] inline const Layout* layout() {
  static const Layout* const found = []() -> const Layout* {
    if (python_version == nullptr || &python_debugging != nullptr) return nullptr;
    const std::string_view version = python_version();
    for (const Layout& each : layouts) {
      if (version.starts_with(each.version) && version.find("free-threading") == version.npos) return &each;
    }
    return nullptr;
  }();
  return found;
}

/// From 3.14, the low bits of a reference on the stack are tags.
const char* pointer_at(const char* object, size_t offset) {
  const auto* tagged = load_unaligned<const char*>(object + offset);
  return tagged - reinterpret_cast<uintptr_t>(tagged) % 4;
}

bool is_of(const char* object, const char& type) {
  return object != nullptr && pointer_at(object, 8) == &type;
}

std::string_view text_of(const char* text, std::string& room) {
  constexpr size_t length_offset = 16, state_offset = 32;
  constexpr unsigned compact_ascii = 0x60;
  const auto length = load_unaligned<long>(text + length_offset);
  if ((load_unaligned<uint8_t>(text + state_offset) & compact_ascii) == compact_ascii)
    return {python_ascii(text), static_cast<size_t>(length)};
  std::u32string letters;
  for (long i = 0; i < length; ++i) {
    const char32_t letter = python_letter(text, i);
    // A surrogate stands for a byte of a file's name that was not text.
    letters += letter >> 11U == 0xd800 >> 11U ? U'\ufffd' : letter;
  }
  return room = std::filesystem::path(letters).native();
}

const char* this_thread() {
  return python_is_running != nullptr && python_is_running() != 0 ? python_thread() : nullptr;
}

const char* innermost_frame() {
  const Layout* known = layout();
  const char* thread = known != nullptr ? this_thread() : nullptr;
  const char* frame = thread != nullptr ? pointer_at(thread, known->in_thread) : nullptr;
  return frame != nullptr && known->in_c_frame ? pointer_at(frame, *known->in_c_frame) : frame;
}

Level level_at(const char* frame, const Layout& known) {
  return {reinterpret_cast<uint64_t>(frame), reinterpret_cast<uint64_t>(pointer_at(frame, known.code)),
          load_unaligned<uint32_t>(frame + known.instruction)};
}

std::atomic<size_t> context_offset = 0;

}  // namespace

std::string_view Frame::file(std::string& room) const {
  return text_of(pointer_at(code_, layout()->file), room);
}

std::string_view Frame::function(std::string& room) const {
  return text_of(pointer_at(code_, layout()->function), room);
}

int Frame::line() const {
  if (layout()->version == "3.10.")
    return python_line_at(code_, 2 * load_unaligned<int>(frame_ + layout()->instruction));
  if (layout()->version == "3.11.")
    return python_line_at(
        code_, static_cast<int>(load_unaligned<const char*>(frame_ + layout()->instruction) - (code_ + 184)));
  return python_line_of(frame_);
}

std::optional<Frame::Place> Frame::place() const {
  constexpr size_t size_offset = 16, bytes_offset = 32;
  const char* table = pointer_at(code_, layout()->line_table);
  if (!is_of(table, python_bytes_type)) return std::nullopt;
  return Place{code_,
               load_unaligned<uint32_t>(frame_ + layout()->instruction),
               python_line_at(code_, -1),
               {table + bytes_offset, load_unaligned<size_t>(table + size_offset)}};
}

bool has_monitoring() { return layout() != nullptr && layout()->version >= "3.12."; }

void for_each(FunctionRef<bool(Frame)> visit) {
  const Layout* known = layout();
  for (const char* frame = innermost_frame(); frame != nullptr; frame = pointer_at(frame, known->previous)) {
    const char* code = pointer_at(frame, known->code);
    if (is_of(code, python_code_type) && is_of(pointer_at(code, known->file), python_text_type) &&
        is_of(pointer_at(code, known->function), python_text_type) && !visit({frame, code}))
      return;
  }
}

void copy_stack(std::vector<Level>& levels) {
  levels.clear();
  const Layout* known = layout();
  for (const char* each = innermost_frame(); each != nullptr; each = pointer_at(each, known->previous))
    levels.push_back(level_at(each, *known));
}

std::optional<Level> innermost_level() {
  const char* frame = innermost_frame();
  return frame != nullptr ? std::optional(level_at(frame, *layout())) : std::nullopt;
}

std::optional<Level> level_of(uint64_t frame) {
  const Layout* known = layout();
  for (const char* each = innermost_frame(); each != nullptr; each = pointer_at(each, known->previous)) {
    if (reinterpret_cast<uint64_t>(each) == frame) return level_at(each, *known);
  }
  return std::nullopt;
}

uint64_t position() {
  const char* frame = innermost_frame();
  if (frame == nullptr) return 0;
  return reinterpret_cast<uint64_t>(frame) << 16U ^ load_unaligned<uint32_t>(frame + layout()->instruction);
}

uint64_t context() {
  const char* thread = context_offset != 0 ? this_thread() : nullptr;
  return thread != nullptr ? load_unaligned<uint64_t>(thread + context_offset) : 0;
}

bool find_context(uint64_t current) {
  constexpr size_t least_size = 256;
  const char* thread = this_thread();
  for (size_t offset = 0; thread != nullptr && offset < least_size; offset += sizeof current) {
    if (load_unaligned<uint64_t>(thread + offset) == current) context_offset = offset;
  }
  return context_offset != 0;
}

}  // namespace unstick::driver::python_frames
