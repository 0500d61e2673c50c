#include <cxxabi.h>
#include <fmt/core.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "report/render.hpp"

namespace unstick::report {
namespace {

constexpr size_t most_suspects_shown = 8;
constexpr size_t longest_name_shown = 240;

std::string row(std::string_view label, std::string_view text) {
  return fmt::format("  {:<10} {}\n", label, printable(text));
}

std::string shape(const std::array<unsigned, 3>& size) {
  if (size[2] != 1) return fmt::format("{}x{}x{}", size[0], size[1], size[2]);
  return size[1] != 1 ? fmt::format("{}x{}", size[0], size[1]) : std::to_string(size[0]);
}

std::string in_units(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, units[unit]);
}

std::string describe(const Suspect& suspect) {
  const bool is_long = suspect.kernel.size() > longest_name_shown;
  return fmt::format("{}{}  grid {}, block {}{}", suspect.kernel.substr(0, longest_name_shown),
                     is_long ? "..." : "", shape(suspect.grid), shape(suspect.block),
                     suspect.count > 1 ? fmt::format(", {} times", suspect.count) : "");
}

std::string blame_rows(const Event& event) {
  if (event.suspects.empty()) return row("kernel", "unknown: no launch was seen to be unfinished");
  std::string rows;
  const char* label = event.kernel ? "kernel" : "suspects";
  const size_t hidden = event.suspects.size() - std::min(event.suspects.size(), most_suspects_shown);
  if (hidden > 0 || !event.suspects_complete) {
    rows += row(std::exchange(label, ""), event.suspects_complete
                                              ? fmt::format("({} earlier ones, listed by --report)", hidden)
                                              : "(earlier launches, not all of them known)");
  }
  for (size_t i = hidden; i < event.suspects.size(); ++i) {
    rows += row(std::exchange(label, ""), describe(event.suspects[i]));
  }
  return rows;
}

std::string kept(const Event& event) {
  return fmt::format("in {:.0f} ms; {} buffer{} ({}) kept", event.recovery_ms, event.buffers_kept,
                     event.buffers_kept == 1 ? "" : "s", in_units(event.bytes_kept));
}

}  // namespace

std::string to_paragraph(const Event& event) {
  std::string text;
  if (event.kind == Event::Kind::drill) {
    text = fmt::format("unstick: drill on GPU {}\n", event.device);
    text += event.recovered ? row("switched", kept(event)) : row("not done", event.reason);
  } else {
    text = fmt::format("unstick: {} on GPU {} ({})\n", event.description, event.device, event.error);
    text += blame_rows(event);
    text += event.recovered ? row("recovered", kept(event) + " as the fault left them")
                            : row("stuck", "not recovered: " + event.reason);
  }
  for (const std::string& state : event.reset) text += row("reset", state);
  if (!event.advice.empty()) text += row("try", event.advice);
  return text;
}

std::string printable(std::string_view text) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too; in UTF-8 they are C2 80 to C2 9F.
    if (byte == 0xc2 && i + 1 < text.size() && (static_cast<unsigned char>(text[i + 1]) & 0xe0) == 0x80) {
      safe += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
    } else if (byte < 0x20 || byte == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += text[i];
    }
  }
  return safe;
}

std::string demangled(const std::string& symbol) {
  // Without this test a C kernel called `f` would come out as `float`.
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace unstick::report
