#include "launch/symbols.hpp"

#include <backtrace.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>

#include "report/words.hpp"
#include "support/free_ranges.hpp"
#include "support/immortal.hpp"

namespace unstick::launch {
namespace {

using report::Caller;

constexpr std::array runtimes{"libcuda.", "libcudart"};

// Each begins the name of its file, after "lib", and those of its functions.
constexpr std::array kernel_libraries{
    "cublas", "cudnn",  "cufft",   "curand", "cusolver", "cusparse", "cutensor",   "nccl",
    "npp",    "nvjpeg", "nvinfer", "nvcomp", "nvshmem",  "cudss",    "custatevec", "cudensitymat"};

constexpr std::array template_libraries{"_ZN3cub", "_ZNK3cub", "_ZN6thrust", "_ZNK6thrust"};
constexpr std::array launch_functions{"cudaLaunch", "cudaGraphLaunch", "__device_stub_"};

struct LoadedObject {
  std::string path;
  Range code;
};

/// Another thread may have loaded it, under a lock of the loader's that TSan can't see.
[[gnu::no_sanitize("thread")]] std::string path_of(const dl_phdr_info& object) {
  std::string path;
  for (const char* letter = object.dlpi_name; *letter != '\0'; ++letter) path += char{*letter};
  return path;
}

/// Not by `dladdr`, whose lock may be held by a thread that is waiting at the door.
std::vector<LoadedObject> loaded_objects() {
  std::vector<LoadedObject> objects;
  const auto add = [](dl_phdr_info* object, size_t, void* all) {
    for (const Elf64_Phdr& each : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (each.p_type != PT_LOAD || (each.p_flags & PF_X) == 0) continue;
      static_cast<std::vector<LoadedObject>*>(all)->push_back(
          {path_of(*object), {object->dlpi_addr + each.p_vaddr, each.p_memsz}});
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

bool is_kernel_library(const std::string& path) {
  const std::string file = std::filesystem::path(path).filename();
  return file.starts_with("lib") && begins_with_any(file.substr(3), kernel_libraries);
}

bool is_nvidia_library(const std::string& path) {
  return is_kernel_library(path) ||
         begins_with_any(std::filesystem::path(path).filename().string(), runtimes);
}

bool is_nvidia_frame(const Caller& frame) {
  const auto is_named = [&](const char* each) { return frame.function.find(each) != std::string::npos; };
  return begins_with_any(frame.function, kernel_libraries) ||
         begins_with_any(frame.function, template_libraries) ||
         std::any_of(launch_functions.begin(), launch_functions.end(), is_named);
}

/// nvcc gives the host a function of the kernel's own name. If that is not exported, it has only a bare name.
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

/// While it is set, libbacktrace is shown no library but this.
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
  std::mutex mutex;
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

std::optional<Caller> find_caller(const state::CallStack& stack, const std::string& kernel) {
  const std::vector<LoadedObject> objects = loaded_objects();
  const auto object_at = [&](uintptr_t address) {
    return std::find_if(objects.begin(), objects.end(),
                        [&](auto& each) { return each.code.contains(address); });
  };
  const auto is_nvidias = [&](uintptr_t address) {
    const auto object = object_at(address);
    return object != objects.end() && is_nvidia_library(object->path);
  };
  // Both searches are from the outside, since most frames within NVIDIA's code have no names to know them by.
  for (auto next = std::find_if(stack.rbegin(), stack.rend(), is_nvidias).base(); next != stack.end();) {
    const auto object = object_at(*next);
    if (object == objects.end()) break;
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

bool is_in_library(const state::CallStack& stack, bool by_symbols) {
  for (const LoadedObject& object : loaded_objects()) {
    state::CallStack within = stack;
    std::erase_if(within, [&](uintptr_t each) { return !object.code.contains(each); });
    if (within.empty()) continue;
    if (is_kernel_library(object.path)) return true;
    if (!by_symbols || is_nvidia_library(object.path)) continue;
    for (const Caller& each : immortal<AllSymbols>().frames_at(within, object)) {
      if (begins_with_any(each.function, kernel_libraries)) return true;
    }
  }
  return false;
}

bool is_named_for_library(const std::string& kernel) {
  const std::string name = report::demangled(kernel);
  const std::string_view bare = std::string_view(name).substr(0, name.find_first_of("<("));
  return begins_with_any(bare.substr(bare.rfind(' ') + 1), kernel_libraries) || bare.ends_with("_cublas");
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
    const std::string path = path_of(*object);
    return path.empty() || path == *only_library ? visit_one(object, size, its_data) : 0;
  };
  return visit_all_objects(if_wanted, &visitor);
}

}  // namespace unstick::launch
