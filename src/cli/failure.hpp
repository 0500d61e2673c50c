#pragma once

#include <stdexcept>
#include <string>

namespace unstick::cli {

/// The statuses with which unstick itself ends; the last two as a shell's.
enum class Status { ok = 0, failed = 1, refused = 2, not_executable = 126, not_found = 127 };

/// The text is one line, fit to show to the user.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, Status ending = Status::refused)
      : std::runtime_error(message), status(ending) {}

  Status status;
};

}  // namespace unstick::cli
