#pragma once

#include "capture/reader.hpp"

namespace unstick::cli::replay {

/// Restores a capture in this process, and runs one of its launches. Unless `with` is empty, that file's code
/// takes the place of the capture's.
///
/// The event's `error` is empty if the launch ran to its end. A launch that has outlasted `deadline` is still
/// running. Throws if the launch can't be made.
report::Event run_launch(const capture::Reader& capture, size_t index, const std::string& with,
                         std::optional<std::chrono::microseconds> deadline);

}  // namespace unstick::cli::replay
