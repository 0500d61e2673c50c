#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/function_ref.hpp"

/// Private to CPython. Frameworks launch without the interpreter's lock, and taking that could deadlock, so
/// this thread's frames are read in place. They can't change while the thread is in a call. The layouts are
/// those of CPython 3.10 to 3.14; any other interpreter has no frames here.
namespace unstick::driver::python_frames {

class Frame {
 public:
  Frame(const char* frame, const char* code) : frame_(frame), code_(code) {}

  /// Text that is not ASCII is put in `room`.
  std::string_view file(std::string& room) const;
  std::string_view function(std::string& room) const;

  /// Takes time in proportion to how far down its code the frame is.
  int line() const;

  /// All that the line depends on. Nothing if the table is not where it was expected.
  struct Place {
    const char* code;
    uint32_t instruction;
    int first_line;
    std::string_view line_table;

    bool operator==(const Place&) const = default;
  };
  std::optional<Place> place() const;

 private:
  const char* frame_;
  const char* code_;
};

/// Whether the interpreter has `sys.monitoring`.
bool has_monitoring();

/// From the innermost, until `visit` returns false.
void for_each(FunctionRef<bool(Frame)> visit);

/// A frame as it is in memory, which is cheap to copy. python/hooks has the same layout.
struct Level {
  uint64_t frame;
  uint64_t code;
  uint64_t instruction;  ///< The low half of its address; in CPython 3.10, its index.
};

/// From the innermost. The interpreter's own frames are among them.
void copy_stack(std::vector<Level>& levels);

std::optional<Level> innermost_level();

/// If there is a frame at that address on this thread's stack.
std::optional<Level> level_of(uint64_t frame);

/// Stands for the instruction that this thread's innermost frame is running; 0 if there is none.
uint64_t position();

/// The address of this thread's current `contextvars.Context`, of which each asyncio task has its own. 0 if
/// there is none, or until `find_context` has been given that address once, and has returned true.
uint64_t context();
bool find_context(uint64_t current);

}  // namespace unstick::driver::python_frames
