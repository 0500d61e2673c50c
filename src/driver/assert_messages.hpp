#pragma once

#include <optional>

#include "report/event.hpp"
#include "support/free_ranges.hpp"

/// An instance prints a line on stderr for each thread that fails an assert, in pieces, through `vfprintf`:
///
///     FILE:LINE: FUNCTION: block: [0,0,0], thread: [0,0,0] Assertion `CONDITION` failed.
///
/// unstick passes the pieces on, and keeps the first line. An instance is known here by the range of its
/// code.
namespace unstick::driver::assert_messages {

/// Before the instance starts. Throws `Failure`.
void watch(void* library, Range code);

/// Nothing if the instance has printed no such line.
std::optional<report::Assertion> first_of(Range code);

/// When the instance last printed a piece of such a line, if it has printed a whole one.
std::optional<std::chrono::steady_clock::time_point> last_printed(Range code);

}  // namespace unstick::driver::assert_messages
