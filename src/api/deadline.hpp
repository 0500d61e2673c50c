#pragma once

#include "deadline/limits.hpp"

namespace unstick::api {

/// Throws `Failure`, which names it as `what`, unless it is from 1 ms to 1,000 h.
deadline::limits::Length checked_length(double seconds, const char* what);

/// For the calling thread's launches, while it lives. Throws `Failure` if it can't be kept.
class OwnDeadline {
 public:
  explicit OwnDeadline(deadline::limits::Length length);
  OwnDeadline(const OwnDeadline&) = delete;
  OwnDeadline& operator=(const OwnDeadline&) = delete;
  ~OwnDeadline() { deadline::limits::end(); }
};

}  // namespace unstick::api
