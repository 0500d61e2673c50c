#include "options/settings.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>

namespace unstick::options {
namespace {

/// Made absolute at once, since the program may change directory before its first event.
std::string parse_path(std::string_view text) {
  if (text.empty()) throw BadValue("a file name");
  if (text.starts_with('/')) return std::string(text);
  std::error_code error;
  const std::string directory = std::filesystem::current_path(error);
  if (error) throw BadValue("an absolute path, since the current directory is gone");
  std::string pattern;
  for (const char letter : directory) pattern.append(letter == '%' ? 2 : 1, letter);
  return pattern.append("/").append(text);
}

constexpr std::array table{
    Option{"--report", "UNSTICK_REPORT", "FILE", "Append events as JSON Lines; %p is the process id",
           [](std::string_view text, Settings& into) { into.report = parse_path(text); }},
    Option{"--max-recoveries", "UNSTICK_MAX_RECOVERIES", "N", "After N recoveries, leave the error sticky",
           [](std::string_view text, Settings& into) { into.max_recoveries = parse_count(text, 0); }},
    Option{"--exit-if-stuck", "UNSTICK_EXIT_IF_STUCK", nullptr,
           "Exit with status 75 when a fault is not recovered",
           [](std::string_view text, Settings& into) { into.exit_if_stuck = parse_switch(text); }},
    Option{"--spare", "UNSTICK_SPARE", nullptr,
           "Keep a second instance warm: recovery in milliseconds, for one more context's memory. "
           "By default only after a fault, while an eighth of the GPU's memory is free",
           [](std::string_view text, Settings& into) { into.spare = parse_switch(text); }},
    Option{"--allow-reset", "UNSTICK_ALLOW_RESET", nullptr,
           "Recover even if the device heap is lost, or a variable or an address can't be kept",
           [](std::string_view text, Settings& into) { into.allow_reset = parse_switch(text); }},
    Option{"--allow-damage", "UNSTICK_ALLOW_DAMAGE", nullptr,
           "Recover even if an overrun may have reached other buffers; the report lists them",
           [](std::string_view text, Settings& into) { into.allow_damage = parse_switch(text); }},
    Option{"--drill", "UNSTICK_DRILL", "N", "Rehearse a recovery after every Nth good wait, losing nothing",
           [](std::string_view text, Settings& into) { into.drill = parse_count(text, 1); }},
    Option{"--deadline", "UNSTICK_DEADLINE", "DURATION",
           "End a launch or graph that has run this long; its wait returns the launch-timeout error",
           [](std::string_view text, Settings& into) { into.deadline = parse_duration(text); }},
    Option{"--trace", "UNSTICK_TRACE", nullptr, "Mark every launch, so that a fault names exactly one kernel",
           [](std::string_view text, Settings& into) { into.trace = parse_switch(text); }},
    Option{"--memory-limit", "UNSTICK_MEMORY_LIMIT", "SIZE",
           "Refuse the program's allocations past this much of each GPU's memory",
           [](std::string_view text, Settings& into) { into.memory_limit = parse_size(text); }},
    Option{"--slice", "UNSTICK_SLICE", "DURATION",
           "No launch, and no queue of them, holds the GPU much longer than this; or off. "
           "500ms by default on a GPU with a watchdog",
           [](std::string_view text, Settings& into) { into.slice = parse_duration_or_off(text); }},
    Option{"--fit", "UNSTICK_FIT", nullptr,
           "Run launches that the driver would refuse, where that can't change their meaning",
           [](std::string_view text, Settings& into) { into.fit = parse_switch(text); }},
    Option{
        "--capture", "UNSTICK_CAPTURE", "DIR",
        "On a fault or a hang, save the launch and its memory there for 'unstick replay'; turns --trace on",
        [](std::string_view text, Settings& into) { into.capture = text == "off" ? "" : parse_path(text); }},
};

}  // namespace

std::span<const Option> all_options() { return table; }

void apply(const Option& option, std::string_view spelled, std::string_view text, Settings& into) {
  try {
    option.parse(text, into);
  } catch (const BadValue& expected) {
    throw BadValue(fmt::format("{} needs {}, not '{}'", spelled, expected.what(), text));
  }
}

Settings from_environment() {
  Settings parsed;
  for (const Option& option : table) {
    const char* text = std::getenv(option.variable);
    if (text != nullptr && *text != '\0') apply(option, option.variable, text, parsed);
  }
  if (parsed.capture.empty()) return parsed;
  if (parsed.trace == false)
    throw BadValue("--capture needs tracing, which --trace or UNSTICK_TRACE has turned off");
  parsed.trace = true;
  return parsed;
}

const Settings& settings() {
  static const Settings* const parsed = new Settings(from_environment());
  return *parsed;
}

std::string report_path(std::string_view pattern, int pid) {
  std::string path;
  while (!pattern.empty()) {
    const bool is_pid = pattern.starts_with("%p");
    path += is_pid ? std::to_string(pid) : std::string(1, pattern.front());
    pattern.remove_prefix(is_pid || pattern.starts_with("%%") ? 2 : 1);
  }
  return path;
}

}  // namespace unstick::options
