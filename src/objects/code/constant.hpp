#pragma once

#include "objects/code/function.hpp"
#include "support/free_ranges.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// A `__constant__` variable whose address the program has asked for. The variable lies in its module's bank,
/// which can't be read after a fault and comes back elsewhere with its initial value. So each write is
/// followed by a copy to pinned memory, the mirror, from which a switch restores the value.
class Constant {
 public:
  Constant(Code& code, Context& context, std::string name, Range range)
      : lasting_address(range.start),
        code_(code),
        context_(context),
        name_(std::move(name)),
        size_(range.size),
        address_(range.start) {}

  Code& code() const { return code_; }
  Context& context() const { return context_; }
  const std::string& name() const { return name_; }
  Range range() const { return {address_, size_}; }

  /// Queues a copy of what was just written to `written` behind that write. Never fails.
  void mirror(Range written, CUstream driver_stream);

  /// The value as last copied out; empty if the constant has never been written.
  std::string_view mirrored();

  /// Whether a write could not be copied out.
  bool is_lost() const { return is_lost_; }

  /// Finds the constant in a new instance, and gives it the last value mirrored. Throws `driver::Failure`.
  void restore();

  void release_mirror();

  /// The first address that the program was given, which stays good.
  const uint64_t lasting_address;

  /// The constant's address has gone to a kernel or a call that may have been put in a graph.
  std::atomic<bool> is_exposed = false;

 private:
  void copy_out(Range written, CUstream driver_stream);
  size_t flag_offset() const;
  bool is_primed() const;

  Code& code_;
  Context& context_;
  const std::string name_;
  const size_t size_;
  std::atomic<uint64_t> address_;
  std::atomic<bool> is_lost_ = false;

  Mutex<LockKind::constant> mutex_;  // For what follows.
  char* mirror_ = nullptr;  // Pinned: the value, then a word that the GPU sets once the value is whole.
};

}  // namespace unstick::objects
