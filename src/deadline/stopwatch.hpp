#pragma once

#include <optional>

#include "deadline/running.hpp"

namespace unstick::deadline {

/// A launch has outlasted its deadline.
struct Overrun {
  CUdevice device;
  std::chrono::microseconds deadline;
  std::vector<Running> running;   ///< All that was on that device.
  std::optional<size_t> culprit;  ///< Empty if each may only have been waiting for another.
};

/// How long each running launch has run, by looking now and then. A launch that is free to run may still be
/// waiting for room on the GPU. So its time doesn't count beside a launch that began no later and has since
/// finished, an earlier large launch with a longer deadline, or a large launch of higher priority.
class Stopwatch {
 public:
  using Duration = std::chrono::microseconds;

  /// `elapsed` is the time since the last look.
  void look(const std::vector<Running>& running, Duration elapsed);

  std::optional<Overrun> overrun() const;

  /// Whether some launch is past its deadline, but may only be waiting.
  bool is_any_spared() const;

 private:
  struct Timed : Running {
    uint64_t first_look;
    Duration time;
  };

  bool is_overdue(const Timed& launch) const;
  static bool may_keep_waiting(const Timed& one, const Timed& other);

  std::vector<Timed> timed_;
  uint64_t looks_ = 0;
};

}  // namespace unstick::deadline
