#pragma once

#include <set>

#include "state/function.hpp"
#include "support/free_ranges.hpp"

namespace unstick::state {

/// A `__device__` or `__constant__` variable whose address the program has asked for. Its memory is the
/// module's, which can't be read after a fault and comes back elsewhere with its initial value. So each
/// write by the host is copied out again behind it, and the addresses that it once had are translated.
class Variable {
 public:
  /// A kernel that was given its address.
  struct Passed {
    Kernel* kernel;
    size_t parameter;
    auto operator<=>(const Passed&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  /// Ways in which unstick has lost sight of it.
  struct Escapes {
    bool written_unseen = false;
    bool address_stored = false;
    std::set<Passed> passed;
  };

  Variable(Code& code, Context& context, std::string name, Range range)
      : code_(code), context_(context), name_(std::move(name)), size_(range.size), address_(range.start) {}

  Code& code() const { return code_; }
  Context& context() const { return context_; }
  const std::string& name() const { return name_; }
  Range range() const { return {address_, size_}; }

  /// Queues a copy of what was just written to `written` behind that write. It never fails.
  void mirror(Range written, CUstream real_stream);

  /// Copies all of it out, and waits for that. Nothing may be writing it. Throws `driver::Failure`.
  void save();

  /// Finds it in a new instance, and gives it the last value mirrored. Throws `driver::Failure`.
  void restore();

  void release_mirror();

  Escapes escapes();
  void change_escapes(FunctionRef<void(Escapes&)> change);

  /// The first address that the program was given, which stays good; or 0.
  std::atomic<uint64_t> lasting_address = 0;

 private:
  void copy_out(Range written, CUstream real_stream);
  size_t flag_offset() const;
  bool is_primed() const;

  Code& code_;
  Context& context_;
  const std::string name_;
  const size_t size_;
  std::atomic<uint64_t> address_;

  std::mutex mutex_;        // For what follows.
  char* mirror_ = nullptr;  // Pinned: the value, then a word that the GPU sets once all of it is there.
  Escapes escapes_;
};

}  // namespace unstick::state
