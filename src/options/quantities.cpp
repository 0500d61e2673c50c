#include "options/quantities.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <string>

namespace unstick::options {
namespace {

struct Unit {
  std::string_view spellings;  // Each between spaces.
  double size;
};

constexpr double kibi = 1024;
constexpr std::array microseconds_in{
    Unit{" us ", 1},
    Unit{" ms msec msecs millisecond milliseconds ", 1e3},
    Unit{" s sec secs second seconds ", 1e6},
    Unit{" m min mins minute minutes ", 60e6},
    Unit{" h hr hrs hour hours ", 3600e6},
};
constexpr std::array bytes_in{
    Unit{"  b byte bytes ", 1},
    Unit{" k ki kib ", kibi},
    Unit{" m mi mib ", kibi* kibi},
    Unit{" g gi gib ", kibi* kibi* kibi},
    Unit{" t ti tib ", kibi* kibi* kibi* kibi},
    Unit{" kb ", 1e3},
    Unit{" mb ", 1e6},
    Unit{" gb ", 1e9},
    Unit{" tb ", 1e12},
};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

bool is_no(std::string_view word) { return word == "0" || word == "false" || word == "no" || word == "off"; }

/// Takes a number and its unit from the front of `text`.
std::optional<double> take_amount(std::string_view& text, std::span<const Unit> units) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  text = trimmed({end, text.end()});
  const std::string_view word = text.substr(0, text.find_first_of(" .0123456789"));
  text.remove_prefix(word.size());
  const std::string spelling = ' ' + in_lower_case(word) + ' ';
  for (const Unit& each : units) {
    if (each.spellings.find(spelling) != std::string_view::npos) return number * each.size;
  }
  return std::nullopt;
}

}  // namespace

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
  const std::string word = in_lower_case(trimmed(text));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (is_no(word)) return false;
  throw BadValue("1 or 0 (or true, false, yes, no, on, off)");
}

std::chrono::microseconds parse_duration(std::string_view text) {
  constexpr double least = 1e3;
  constexpr double most = 1000 * 3600e6;
  double total = 0;
  std::optional<double> part;
  while ((part = take_amount(text, microseconds_in))) {
    total += *part;
    if (text.empty()) break;
  }
  if (!part || total < least || total > most)
    throw BadValue("a duration with its unit, from 1ms to 1000h, such as 2s or 500ms");
  return std::chrono::microseconds(std::llround(total));
}

std::chrono::microseconds parse_duration_or_off(std::string_view text) {
  if (is_no(in_lower_case(trimmed(text)))) return {};
  try {
    return parse_duration(text);
  } catch (const BadValue& expected) {
    throw BadValue(std::string("off, or ") + expected.what());
  }
}

uint64_t parse_size(std::string_view text) {
  // A smaller number with no unit was surely meant to have one.
  constexpr double least = 1e6;
  constexpr double most = 1024 * kibi * kibi * kibi * kibi;
  const std::optional<double> bytes = take_amount(text, bytes_in);
  if (!bytes || !text.empty() || *bytes < least || *bytes > most)
    throw BadValue("a size from 1MB to 1024TiB, such as 1.5GiB or 512m");
  return std::llround(*bytes);
}

}  // namespace unstick::options
