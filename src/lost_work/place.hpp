#pragma once

#include "objects/core/timeline.hpp"

namespace unstick::lost_work {

/// The place of some work on its stream, in each of the terms in which it can be shown to have finished.
struct Place {
  struct Point {
    objects::Tick stamp = 0;
    uint32_t end_mark = 0;  ///< The stream's marker comes to this once the work has finished.
    uint64_t number = 0;    ///< Among the stream's work, counted after it was queued.
  };

  bool is_confirmed() const { return !timeline || !objects::is_unfinished(*timeline, point.stamp); }

  void move_to(objects::Timeline& stream, Point latest) {
    if (timeline.get() != &stream) timeline = stream.shared_from_this();
    point = latest;
  }

  std::shared_ptr<objects::Timeline> timeline;
  Point point;
};

}  // namespace unstick::lost_work
