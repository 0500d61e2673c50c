#include "driver/assert_messages.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <map>

#include "driver/api.hpp"
#include "driver/imports.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver::assert_messages {
namespace {

constexpr size_t longest_line = 16 << 10;
constexpr std::string_view before_block = ": block: [";
constexpr std::string_view before_condition = "] Assertion `";

struct Printed {
  Mutex<LockKind::assert_messages> mutex;
  std::map<uint64_t, std::pair<Range, std::string>> by_instance;
  std::chrono::steady_clock::time_point last;
};

int watched_print(FILE* file, const char* format, va_list values) noexcept {
  if (file != stderr) return vfprintf(file, format, values);
  auto& printed = immortal<Printed>();
  std::unique_lock lock(printed.mutex);
  printed.last = std::chrono::steady_clock::now();
  for (auto& [start, each] : printed.by_instance) {
    auto& [code, text] = each;
    if (!code.contains(address_of(__builtin_return_address(0))) || text.find(before_condition) != text.npos)
      continue;
    if (text.ends_with('\n') || text.size() > longest_line) text.clear();
    std::string piece(longest_line, '\0');
    va_list copy;
    va_copy(copy, values);
    const int length = vsnprintf(piece.data(), piece.size(), format, copy);
    va_end(copy);
    text.append(piece, 0, std::clamp<int>(length, 0, longest_line - 1));
  }
  lock.unlock();
  return vfprintf(file, format, values);
}

std::optional<report::Assertion> parse(const std::string& text) {
  const size_t condition = text.find(before_condition);
  const size_t block = text.rfind(before_block, condition);
  if (condition == text.npos || block == text.npos) return std::nullopt;
  report::Assertion found;
  report::Shape& at = found.block.emplace();
  report::Shape& by = found.thread;
  // NOLINTBEGIN(cert-err34-c): the driver printed these numbers from the same types.
  if (sscanf(&text[block], ": block: [%u,%u,%u], thread: [%u,%u,%u]", at.data(), &at[1], &at[2], by.data(),
             &by[1], &by[2]) != 6)
    return std::nullopt;
  for (size_t colon = text.find(':'); colon < block; colon = text.find(':', colon + 1)) {
    int length = 0;
    if (sscanf(&text[colon], ":%u:%n", &found.line, &length) != 1 || length == 0) continue;
    const size_t function = std::min(colon + length + 1, block);
    const size_t start = condition + before_condition.size();
    found.file = text.substr(0, colon);
    found.function = text.substr(function, block - function);
    found.condition = text.substr(start, text.rfind("` failed.") - start);
    return found;
  }
  // NOLINTEND(cert-err34-c)
  return std::nullopt;
}

}  // namespace

void watch(void* library, Range code) {
  const Import hook{"vfprintf", watched_print};
  rebind(library, {&hook, 1});
  auto& printed = immortal<Printed>();
  const std::lock_guard lock(printed.mutex);
  // An unloaded instance may have had these addresses.
  std::erase_if(printed.by_instance, [&](const auto& each) {
    return each.first < code.end() && code.start < each.second.first.end();
  });
  printed.by_instance[code.start] = {code, ""};
}

std::optional<report::Assertion> first_of(Range code) {
  auto& printed = immortal<Printed>();
  const std::lock_guard lock(printed.mutex);
  return parse(printed.by_instance[code.start].second);
}

std::optional<std::chrono::steady_clock::time_point> last_printed(Range code) {
  auto& printed = immortal<Printed>();
  const std::lock_guard lock(printed.mutex);
  return parse(printed.by_instance[code.start].second) ? std::optional(printed.last) : std::nullopt;
}

}  // namespace unstick::driver::assert_messages
