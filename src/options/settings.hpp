#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "options/quantities.hpp"

namespace unstick::options {

struct Settings {
  std::string report;  ///< Absolute, with `%p` still in it. Empty for no report file.
  std::optional<uint64_t> max_recoveries;
  bool exit_if_stuck = false;
  std::optional<bool> spare;  ///< If not given, one is kept after a fault, while the GPU has room.
  bool allow_reset = false;
  bool allow_damage = false;
  uint64_t drill = 0;  ///< 0 for no drills.
  std::optional<std::chrono::microseconds> deadline;
  std::optional<bool> trace;  ///< If not given, tracing begins after a fault with several suspects.
  std::optional<uint64_t> memory_limit;
  std::optional<std::chrono::microseconds> slice;  ///< 0 for none. If not given, it depends on the device.
  bool fit = false;
  std::string capture;  ///< A directory, in the form of `report`. Empty for no captures.
};

/// One setting, under both of its names.
struct Option {
  const char* flag;
  const char* variable;
  const char* value_name;  ///< Null for a switch.
  const char* help;
  void (*parse)(std::string_view text, Settings& into);
};

std::span<const Option> all_options();

/// Parses `text`; a `BadValue` names the setting as `spelled`.
void apply(const Option& option, std::string_view spelled, std::string_view text, Settings& into);

/// A variable that is empty counts as not set.
Settings from_environment();

/// The environment's settings, read on first use.
const Settings& settings();

/// The report file of process `pid`: `%p` becomes the id, and `%%` one percent sign.
std::string report_path(std::string_view pattern, int pid);

}  // namespace unstick::options
