#pragma once

#include "objects/core/timeline.hpp"

namespace unstick::slicing {

/// The right to queue work on a stream. A kernel runs as a whole before the next work of its stream begins,
/// so no other thread's work may get between its slices: neither on that stream, nor on one that is ordered
/// with it.
class StreamLock {
 public:
  /// Until this is called, stream locks cost nothing.
  static void begin_to_count() { are_counted = true; }

  /// For one call, which may overlap others like it. `timeline` may be null.
  explicit StreamLock(const objects::Timeline* timeline) {
    if (are_counted.load(std::memory_order_relaxed) && timeline != nullptr) [[unlikely]] {
      take(*timeline, false);
    }
  }

  /// For the slices of a launch. `is_held` may be false, if another thread stays in a blocking call.
  struct Alone {};
  StreamLock(const objects::Timeline& timeline, Alone) { take(timeline, true); }

  StreamLock(const StreamLock&) = delete;
  StreamLock& operator=(const StreamLock&) = delete;
  ~StreamLock() {
    if (is_held()) give_up();
  }

  bool is_held() const { return timeline_ != nullptr; }

 private:
  void take(const objects::Timeline& timeline, bool is_alone);
  void give_up();
  bool clashes_with(const StreamLock& other) const;

  static inline std::atomic<bool> are_counted = false;

  const objects::Timeline* timeline_ = nullptr;
  bool is_alone_ = false;
};

}  // namespace unstick::slicing
