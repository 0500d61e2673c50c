#pragma once

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string_view>

/// Values as people type them. Each throws a `BadValue` that says what was expected.
namespace unstick::options {

/// The text is one line, fit to show to the user.
struct BadValue : std::runtime_error {
  using std::runtime_error::runtime_error;
};

uint64_t parse_count(std::string_view text, uint64_t least);
bool parse_switch(std::string_view text);

/// `2s`, `500 ms`, `1m30s`. A bare number is refused: the unit could be seconds or milliseconds.
std::chrono::microseconds parse_duration(std::string_view text);

/// `off` is 0.
std::chrono::microseconds parse_duration_or_off(std::string_view text);

/// `1.5GiB`, `2g` (the same unit), `500 MB` (powers of ten), or a number of bytes.
uint64_t parse_size(std::string_view text);

}  // namespace unstick::options
