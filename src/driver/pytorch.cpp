#include "driver/pytorch.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/prctl.h>

#include <array>
#include <atomic>

#include "driver/errors.hpp"
#include "driver/imports.hpp"

namespace unstick::driver::pytorch {
namespace {

/// `c10::reportMemoryUsageToProfiler`. The last argument is a device's type and index.
using Report = void (*)(void* start, int64_t size, size_t allocated, size_t reserved, uint16_t device);
constexpr const char* report_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
constexpr const char* cast_name =
    "_ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE";
constexpr const char* gloo_name = "_ZN4c10d16ProcessGroupGloo7runLoopEi";
constexpr const char* clear_name = "_ZN2at8autocast11clear_cacheEv";

std::atomic<Report> own_report;
std::atomic<void (*)(uint64_t, int64_t)> allocation_listener;
std::atomic<uint64_t> cached_cast;
std::atomic<uint64_t> gloo_loop;  // 0 in a build without gloo.
std::atomic<void (*)()> clear_cache;

bool is_thread_named(std::string_view start) {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()).starts_with(start);
}

bool is_called_by(uint64_t function) {
  return function != 0 && any_caller([&](Caller each) { return each.function == function; });
}

void report_to_both(void* start, int64_t size, size_t allocated, size_t reserved, uint16_t device) {
  allocation_listener.load()(address_of(start), size);
  own_report.load()(start, size, allocated, reserved, device);
}

}  // namespace

void* loaded_library(const char* file) {
  void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) throw Failure(CUDA_ERROR_NOT_SUPPORTED, fmt::format("it has no {}", file));
  return library;
}

void* function_of(const char* file, const char* name) {
  void* function = dlsym(loaded_library(file), name);
  if (function == nullptr) throw Failure(CUDA_ERROR_NOT_SUPPORTED, fmt::format("{} has no {}", file, name));
  return function;
}

void rebind_all(const char* file, std::span<const Import> hooks) {
  if (rebind(loaded_library(file), hooks) < hooks.size())
    throw Failure(CUDA_ERROR_NOT_SUPPORTED, fmt::format("the calls of {} can't be followed", file));
}

bool is_used_from_python() {
  const LoadedCode code;
  return std::any_of(code.all().begin(), code.all().end(),
                     [](const LoadedObject& each) { return each.file_name() == "libtorch_python.so"; });
}

bool is_autograd_thread() { return is_thread_named("pt_autograd"); }

bool is_nccl_watchdog() { return is_thread_named("pt_nccl_watchdg"); }

// Older releases give these no name.
bool is_gloo_thread() { return is_thread_named("pt_gloo_runloop") || is_called_by(gloo_loop); }

bool is_timing_ddp(const LoadedObject& object, uintptr_t returns_to) {
  return object.file_name() == "libtorch_cpu.so" &&
         object.function_at(returns_to - 1).starts_with("_ZN4c10d6Logger");
}

bool is_allocator(const LoadedObject& object) { return object.file_name() == "libc10_cuda.so"; }

bool is_cuda_library(const LoadedObject& object) { return object.file_name() == "libtorch_cuda.so"; }

void watch_allocator(void (*listener)(uint64_t, int64_t)) {
  find_own(own_report, "libc10.so", report_name);
  cached_cast = address_of(function_of("libtorch_cpu.so", cast_name));
  find_own(clear_cache, "libtorch_cpu.so", clear_name);
  gloo_loop = address_of(dlsym(loaded_library("libtorch_cpu.so"), gloo_name));
  allocation_listener = listener;
  const Import hook{report_name, report_to_both};
  const LoadedCode code;
  for (const LoadedObject& each : code.all()) {
    if (is_allocator(each)) rebind(each.base, each.dynamic_section, {&hook, 1});
  }
}

bool is_casting() { return is_called_by(cached_cast); }

void clear_casts() { clear_cache.load()(); }

}  // namespace unstick::driver::pytorch
