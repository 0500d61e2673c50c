#pragma once

#include "deadline/limits.hpp"

namespace unstick::api {

/// Throws `Failure` unless `seconds` is from 1 ms to 1,000 h. The message calls the value `what`.
deadline::limits::Length checked_length(double seconds, const char* what);

/// A deadline for the calling thread's launches, while the object lives. Throws `Failure` if no deadline can
/// be kept.
class OwnDeadline {
 public:
  explicit OwnDeadline(deadline::limits::Length length);
  OwnDeadline(const OwnDeadline&) = delete;
  OwnDeadline& operator=(const OwnDeadline&) = delete;
  ~OwnDeadline() { deadline::limits::end(); }
};

/// Makes ready to keep a deadline. Throws `Failure`.
void arm_deadline();

}  // namespace unstick::api
