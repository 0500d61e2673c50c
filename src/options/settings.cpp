#include "options/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <filesystem>

namespace unstick::options {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

uint64_t parse_count(std::string_view text, uint64_t least) {
  constexpr uint64_t most = 1'000'000'000;
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < least || count > most) {
    throw BadValue(fmt::format("a whole number from {} to {}", least, most));
  }
  return count;
}

bool parse_switch(std::string_view text) {
  std::string word(trimmed(text));
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw BadValue("1 or 0 (or true, false, yes, no, on, off)");
}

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
           "Keep a second instance warm: recovery in milliseconds, for one more context's memory",
           [](std::string_view text, Settings& into) { into.spare = parse_switch(text); }},
    Option{"--allow-reset", "UNSTICK_ALLOW_RESET", nullptr,
           "Recover even if kernel-written variables or the device heap go back to their initial state",
           [](std::string_view text, Settings& into) { into.allow_reset = parse_switch(text); }},
    Option{"--drill", "UNSTICK_DRILL", "N", "Rehearse a recovery after every Nth good wait, losing nothing",
           [](std::string_view text, Settings& into) { into.drill = parse_count(text, 1); }},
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
