#pragma once

#include <string>
#include <string_view>

#include "report/event.hpp"

namespace unstick::report {

/// Writes the event to stderr, and to the report file if there is one.
void publish(const Event& event);

/// Writes the event to the report file alone.
void record(const Event& event);

/// One line on stderr.
void say(std::string_view message);

/// Throws `options::BadValue` if a report by this pattern could not be written.
void check_writable(const std::string& pattern);

}  // namespace unstick::report
