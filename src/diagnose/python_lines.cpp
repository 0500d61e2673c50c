#include "diagnose/python_lines.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "driver/python_frames.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/per_thread.hpp"
#include "support/slots.hpp"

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

const report::Caller* intern(int line, std::string_view file, std::string_view function) {
  auto& lines = immortal<Lines>();
  const std::lock_guard lock(lines.mutex);
  if (const auto known = lines.index.find({line, file, function}); known != lines.index.end())
    return known->second;
  if (lines.all.size() == most_lines) return nullptr;
  const report::Caller& kept =
      lines.all.emplace_back(report::Caller{std::string(function), std::string(file), line, ""});
  return lines.index[{line, kept.file, kept.function}] = &kept;
}

/// Judging each frame's file and finding the line would take longer than the launch, so a thread remembers
/// both. Python may give a freed object's address to another, so an entry is used only if its text matches
/// too.
class Remembered {
 public:
  Author author(std::string_view file) {
    File& known = files_[cache_slot_of(reinterpret_cast<uintptr_t>(file.data()))];
    if (known.name != file) known = {std::string(file), author_of(file)};
    return known.author;
  }

  const report::Caller* caller(Frame frame, std::string_view file, std::string_view function) {
    const std::optional<Frame::Place> place = frame.place();
    if (!place) return intern(frame.line(), file, function);
    Line& known = lines_[cache_slot_of(reinterpret_cast<uintptr_t>(place->code) << 16U ^ place->instruction)];
    if (known.caller != nullptr && known.place == *place && known.caller->file == file &&
        known.caller->function == function)
      return known.caller;
    known.caller = nullptr;
    known.place = *place;
    known.place.line_table = known.line_table = place->line_table;
    return known.caller = intern(frame.line(), file, function);
  }

 private:
  struct File {
    std::string name;
    Author author = Author::user;
  };
  struct Line {
    Frame::Place place{};
    std::string line_table;  ///< What the place's points to.
    const report::Caller* caller = nullptr;
  };

  std::array<File, cache_slots> files_;
  std::array<Line, cache_slots> lines_;
};

}  // namespace

const report::Caller* current() {
  std::optional<Frame> best;
  Author best_author = Author::framework;
  std::string file_room, function_room;
  driver::python_frames::for_each([&](Frame each) {
    if (const Author author = PerThread<Remembered>::get().author(each.file(file_room));
        author > best_author) {
      best = each;
      best_author = author;
    }
    return best_author != Author::user;
  });
  if (!best) return nullptr;
  return PerThread<Remembered>::get().caller(*best, best->file(file_room), best->function(function_room));
}

}  // namespace unstick::diagnose::python_lines
