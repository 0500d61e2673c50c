#include "launch/symbols.hpp"

#include <backtrace.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>
#include <span>

#include "report/words.hpp"
#include "support/free_ranges.hpp"
#include "support/immortal.hpp"

namespace unstick::launch {
namespace {

using report::Caller;

constexpr std::array nvidia_libraries{"libcuda.",    "libcudart", "libcublas",   "libcudnn",
                                      "libcufft",    "libcurand", "libcusolver", "libcusparse",
                                      "libcutensor", "libnccl",   "libnpp",      "libnvjpeg"};

// For those that are linked statically, or made of templates.
constexpr std::array nvidia_prefixes{"cublas",   "cudnn",   "cufft",    "curand",     "cusolver",
                                     "cusparse", "_ZN3cub", "_ZNK3cub", "_ZN6thrust", "_ZNK6thrust"};
constexpr std::array launch_functions{"cudaLaunch", "cudaGraphLaunch", "__device_stub_"};

struct LoadedObject {
  std::string path;
  Range code;
};

/// Not by `dladdr`, whose lock may be held by a thread that is waiting at the door.
std::vector<LoadedObject> loaded_objects() {
  std::vector<LoadedObject> objects;
  const auto add = [](dl_phdr_info* object, size_t, void* all) {
    for (const Elf64_Phdr& each : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (each.p_type != PT_LOAD || (each.p_flags & PF_X) == 0) continue;
      static_cast<std::vector<LoadedObject>*>(all)->push_back(
          {object->dlpi_name, {object->dlpi_addr + each.p_vaddr, each.p_memsz}});
    }
    return 0;
  };
  dl_iterate_phdr(add, &objects);
  std::error_code ignored;
  for (LoadedObject& each : objects) {
    if (each.path.empty()) each.path = std::filesystem::read_symlink("/proc/self/exe", ignored);
  }
  return objects;
}

bool begins_with_any(std::string_view text, std::span<const char* const> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](const char* each) { return text.starts_with(each); });
}

bool is_nvidia_library(const std::string& path) {
  return begins_with_any(std::filesystem::path(path).filename().string(), nvidia_libraries);
}

bool is_nvidia_frame(const Caller& frame) {
  const auto is_named = [&](const char* each) { return frame.function.find(each) != std::string::npos; };
  return is_nvidia_library(frame.object) || begins_with_any(frame.function, nvidia_prefixes) ||
         std::any_of(launch_functions.begin(), launch_functions.end(), is_named);
}

/// nvcc gives the host a function of the kernel's own name. If that is not exported, it has only a bare name.
bool is_stub_of(const std::string& kernel, const std::string& function) {
  const std::string name = report::demangled(kernel);
  if (function.empty() || function.starts_with("_Z")) return report::demangled(function) == name;
  const std::string bare = function.substr(0, function.find('<'));
  const size_t at = name.find(bare);
  const auto is_edge = [&](size_t place, std::string_view edges) {
    return place >= name.size() || edges.find(name[place]) != std::string_view::npos;
  };
  return at != std::string::npos && is_edge(at - 1, ": ") && is_edge(at + bare.size(), "(<");
}

class Symbols {
 public:
  /// The innermost first, inlined ones too, with their functions' names still mangled.
  std::vector<Caller> frames_of(const state::CallStack& stack) {
    const std::lock_guard lock(mutex_);
    const std::vector<LoadedObject> objects = loaded_objects();
    std::vector<Caller> frames;
    for (const uintptr_t address : stack) {
      const auto object = std::find_if(objects.begin(), objects.end(),
                                       [&](const LoadedObject& each) { return each.code.contains(address); });
      const size_t first = frames.size();
      if (object != objects.end() && !is_nvidia_library(object->path)) {
        if (!read_.contains(object->path)) read(objects);
        look_up(address - 1, frames);
      }
      if (frames.size() == first) frames.emplace_back();
      for (size_t i = first; object != objects.end() && i < frames.size(); ++i)
        frames[i].object = object->path;
    }
    return frames;
  }

 private:
  static void ignore(void*, const char*, int) {}

  /// libbacktrace knows only what was loaded when it began, and has no way to free that.
  void read(const std::vector<LoadedObject>& objects) {
    state_ = backtrace_create_state(nullptr, 0, ignore, nullptr);
    for (const LoadedObject& each : objects) read_.insert(each.path);
  }

  void look_up(uintptr_t address, std::vector<Caller>& frames) {
    if (state_ == nullptr) return;
    const size_t first = frames.size();
    const auto add_line = [](void* all, uintptr_t, const char* file, int line, const char* function) {
      static_cast<std::vector<Caller>*>(all)->push_back(
          {function != nullptr ? function : "", file != nullptr ? file : "", line, ""});
      return 0;
    };
    backtrace_pcinfo(state_, address, add_line, ignore, &frames);
    if (frames.size() == first) frames.emplace_back();
    // The symbol table has the whole name of the function into which the others were inlined.
    const auto add_name = [](void* frame, uintptr_t, const char* symbol, uintptr_t, uintptr_t) {
      if (symbol != nullptr)
        static_cast<Caller*>(frame)->function = std::string_view(symbol, strcspn(symbol, "."));
    };
    backtrace_syminfo(state_, address, add_name, ignore, &frames.back());
  }

  std::mutex mutex_;
  backtrace_state* state_ = nullptr;
  std::set<std::string> read_;
};

}  // namespace

std::optional<Caller> find_caller(const state::CallStack& stack, const std::string& kernel) {
  const std::vector<Caller> frames = immortal<Symbols>().frames_of(stack);
  // From the outside, since the frames within NVIDIA's code have no names to know them by.
  auto found = std::find_if(frames.rbegin(), frames.rend(), is_nvidia_frame).base();
  if (found != frames.begin() && found != frames.end() && is_stub_of(kernel, found->function)) ++found;
  if (found == frames.end()) return std::nullopt;
  Caller caller = *found;
  caller.function = report::demangled(caller.function);
  return caller;
}

}  // namespace unstick::launch
