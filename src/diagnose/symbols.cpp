#include "diagnose/symbols.hpp"

#include <backtrace.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include "driver/known_libraries.hpp"
#include "report/words.hpp"
#include "support/free_ranges.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose {
namespace {

namespace known_libraries = driver::known_libraries;
using report::Caller;

constexpr std::array template_libraries{"_ZN3cub", "_ZNK3cub", "_ZN6thrust", "_ZNK6thrust"};
constexpr std::array launch_functions{"cudaLaunch", "cudaGraphLaunch", "__device_stub_"};

using driver::LoadedObject;

bool begins_with_any(std::string_view text, std::span<const char* const> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](const char* each) { return text.starts_with(each); });
}

bool is_nvidia_frame(const Caller& frame) {
  const auto is_named = [&](const char* each) { return frame.function.find(each) != std::string::npos; };
  return known_libraries::is_library_function(frame.function) ||
         begins_with_any(frame.function, template_libraries) ||
         std::any_of(launch_functions.begin(), launch_functions.end(), is_named);
}

/// nvcc gives the host a function of the kernel's own name. If that function is not exported, it has only a
/// bare name.
bool is_stub_of(const std::string& kernel, const std::string& function) {
  const std::string name = report::demangled(kernel);
  if (function.empty() || kernel.empty()) return false;
  if (function.starts_with("_Z")) return report::demangled(function) == name;
  const std::string bare = function.substr(0, function.find('<'));
  const size_t at = name.find(bare);
  const auto is_edge = [&](size_t place, std::string_view edges) {
    return place >= name.size() || edges.find(name[place]) != std::string_view::npos;
  };
  return at != std::string::npos && is_edge(at - 1, ": ") && is_edge(at + bare.size(), "(<");
}

/// While this is set, libbacktrace is shown no other library.
thread_local const std::string* only_library = nullptr;

/// The symbols and line numbers of one program or library. libbacktrace has no way to free them.
class Symbols {
 public:
  explicit Symbols(std::string path) : path_(std::move(path)) {}

  /// Adds the frames at one address: the inlined ones first, and with their names still mangled.
  void look_up(uintptr_t address, std::vector<Caller>& frames) {
    const size_t first = frames.size();
    const auto add_line = [](void* all, uintptr_t, const char* file, int line, const char* function) {
      static_cast<std::vector<Caller>*>(all)->push_back(
          {function != nullptr ? function : "", file != nullptr ? file : "", line, ""});
      return 0;
    };
    // The symbol table has the whole name of the function into which the others were inlined.
    const auto add_name = [](void* frame, uintptr_t, const char* symbol, uintptr_t, uintptr_t) {
      if (symbol != nullptr)
        static_cast<Caller*>(frame)->function = std::string_view(symbol, strcspn(symbol, "."));
    };
    only_library = &path_;
    if (state_ != nullptr) backtrace_pcinfo(state_, address, add_line, ignore, &frames);
    if (frames.size() == first) frames.emplace_back();
    if (state_ != nullptr) backtrace_syminfo(state_, address, add_name, ignore, &frames.back());
    only_library = nullptr;
    for (Caller& each : std::span(frames).subspan(first)) each.object = path_;
  }

 private:
  static void ignore(void*, const char*, int) {}

  const std::string path_;
  backtrace_state* const state_ = backtrace_create_state(nullptr, 0, ignore, nullptr);
};

struct AllSymbols {
  Mutex<LockKind::symbols> mutex;
  std::map<uint64_t, std::map<std::string, Symbols>> by_place;

  std::vector<Caller> frames_at(std::span<const uintptr_t> returns, const LoadedObject& object) {
    const std::lock_guard lock(mutex);
    Symbols& symbols = by_place[object.code.start].try_emplace(object.path, object.path).first->second;
    std::vector<Caller> frames;
    for (const uintptr_t each : returns) symbols.look_up(each - 1, frames);
    return frames;
  }
};

}  // namespace

std::optional<Caller> find_caller(const objects::CallStack& stack, const std::string& kernel) {
  const driver::LoadedCode code;
  const auto is_nvidias = [&](uintptr_t address) {
    const LoadedObject* object = code.at(address);
    return object != nullptr && known_libraries::is_nvidias(*object);
  };
  // Both searches are from the outside, since most frames within NVIDIA's code have no names to know them by.
  for (auto next = std::find_if(stack.rbegin(), stack.rend(), is_nvidias).base(); next != stack.end();) {
    const LoadedObject* object = code.at(*next);
    if (object == nullptr) break;
    const auto end =
        std::find_if(next, stack.end(), [&](uintptr_t each) { return !object->code.contains(each); });
    const std::vector<Caller> frames =
        immortal<AllSymbols>().frames_at({std::exchange(next, end), end}, *object);
    auto found = std::find_if(frames.rbegin(), frames.rend(), is_nvidia_frame).base();
    if (found != frames.end() && is_stub_of(kernel, found->function)) ++found;
    if (found == frames.end()) continue;
    Caller caller = *found;
    caller.function = report::demangled(caller.function);
    return caller;
  }
  return std::nullopt;
}

bool is_in_library(const objects::CallStack& stack, bool by_symbols) {
  const driver::LoadedCode code;
  return std::any_of(stack.begin(), stack.end(), [&](uintptr_t each) {
    const LoadedObject* object = code.at(each);
    if (object == nullptr) return false;
    if (known_libraries::is_nvidias(*object)) return known_libraries::is_kernel_library(*object);
    return by_symbols && known_libraries::is_library_function(object->function_at(each - 1));
  });
}

bool is_named_for_library(const std::string& kernel) {
  const std::string name = report::demangled(kernel);
  const std::string_view bare = std::string_view(name).substr(0, name.find_first_of("<("));
  return known_libraries::is_library_function(bare.substr(bare.rfind(' ') + 1)) || bare.ends_with("_cublas");
}

// libbacktrace reads every loaded library before it answers, which takes a second in PyTorch. So the linker
// is told to send this library's calls of dl_iterate_phdr here.
using VisitObject = int (*)(dl_phdr_info*, size_t, void*);
extern "C" int visit_all_objects(VisitObject visit, void* data) asm("__real_dl_iterate_phdr");
extern "C" int visit_wanted_objects(VisitObject visit, void* data) asm("__wrap_dl_iterate_phdr");

int visit_wanted_objects(VisitObject visit, void* data) {
  if (only_library == nullptr) return visit_all_objects(visit, data);
  std::pair visitor(visit, data);
  const auto if_wanted = [](dl_phdr_info* object, size_t size, void* opaque) {
    const auto [visit_one, its_data] = *static_cast<decltype(visitor)*>(opaque);
    const std::string path = driver::path_of(*object);
    return path.empty() || path == *only_library ? visit_one(object, size, its_data) : 0;
  };
  return visit_all_objects(if_wanted, &visitor);
}

}  // namespace unstick::diagnose
