#include "diagnose/python_lines.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "driver/python_frames.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose::python_lines {
namespace {

using driver::python_frames::Frame;

constexpr size_t most_lines = 100'000;

enum class Author { framework, package, user };

bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

Author author_of(std::string_view file) {
  constexpr std::string_view packages = "-packages/";
  constexpr std::array frameworks{"torch/", "triton/", "cupy", "numba", "cuda/", "jax"};
  if (const size_t at = file.rfind(packages); at != file.npos) {
    const std::string_view rest = file.substr(at + packages.size());
    const auto begins_it = [&](const char* each) { return rest.starts_with(each); };
    return std::any_of(frameworks.begin(), frameworks.end(), begins_it) ? Author::framework : Author::package;
  }
  const bool is_generated = has(file, "/torchinductor_") || file.starts_with("<frozen") ||
                            file.starts_with("<eval_with_key") || file == "<shim>";
  const bool is_entry_point = has(file, "/bin/") && !file.ends_with(".py");
  return is_generated || is_entry_point || has(file, "/lib/python3") ? Author::framework : Author::user;
}

struct Lines {
  Mutex<LockKind::python_lines> mutex;
  std::deque<report::Caller> all;
  std::map<std::tuple<int, std::string_view, std::string_view>, const report::Caller*> index;
};

}  // namespace

const report::Caller* current() {
  std::optional<Frame> best;
  Author best_author = Author::framework;
  std::string file_room, function_room;
  driver::python_frames::for_each([&](Frame each) {
    if (const Author author = author_of(each.file(file_room)); author > best_author) {
      best = each;
      best_author = author;
    }
    return best_author != Author::user;
  });
  if (!best) return nullptr;

  const std::tuple key(best->line(), best->file(file_room), best->function(function_room));
  auto& lines = immortal<Lines>();
  const std::lock_guard lock(lines.mutex);
  if (const auto known = lines.index.find(key); known != lines.index.end()) return known->second;
  if (lines.all.size() == most_lines) return nullptr;
  const auto [line, file, function] = key;
  const report::Caller& kept =
      lines.all.emplace_back(report::Caller{std::string(function), std::string(file), line, ""});
  return lines.index[{line, kept.file, kept.function}] = &kept;
}

}  // namespace unstick::diagnose::python_lines
