#include "cli/driver.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

namespace unstick::cli::driver {
namespace {

void* load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Failure(fmt::format("no GPU: the NVIDIA driver is missing or can't be loaded ({})", dlerror()),
                  Status::failed);
  }
  return library;
}

std::string why_no_gpu(CUresult result) {
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver; check LD_LIBRARY_PATH";
  }
  if (result != CUDA_ERROR_NO_DEVICE) return "the NVIDIA driver can't start (" + name_of(result) + ")";
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string none = "the NVIDIA driver finds no device";
  return visible != nullptr ? fmt::format("{} with CUDA_VISIBLE_DEVICES='{}'", none, visible) : none;
}

/// The API has no call for the release, but NVIDIA installs the library as libcuda.so.RELEASE.
std::optional<std::string> release() {
  Dl_info library{};
  if (dladdr(find("cuInit"), &library) == 0) return std::nullopt;
  std::error_code ignored;
  const std::string file = std::filesystem::canonical(library.dli_fname, ignored).filename();
  constexpr std::string_view stem = "libcuda.so.";
  if (!file.starts_with(stem) || file.starts_with("libcuda.so.1.") || file == "libcuda.so.1") {
    return std::nullopt;
  }
  return file.substr(stem.size());
}

}  // namespace

void* library() {
  static void* const loaded = load();
  return loaded;
}

void* find(const char* symbol) { return dlsym(library(), symbol); }

std::string name_of(CUresult result) {
  const char* name = nullptr;
  const bool known = DRIVER(cuGetErrorName).attempt(result, &name) == CUDA_SUCCESS && name != nullptr;
  return known ? name : fmt::format("error {}", static_cast<int>(result));
}

int start() {
  int count = 0;
  CUresult result = DRIVER(cuInit).attempt(0);
  if (result == CUDA_SUCCESS) result = DRIVER(cuDeviceGetCount).attempt(&count);
  if (result == CUDA_SUCCESS && count == 0) result = CUDA_ERROR_NO_DEVICE;
  if (result != CUDA_SUCCESS) throw Failure("no GPU: " + why_no_gpu(result), Status::failed);
  return count;
}

Version version() {
  int number = 0;
  DRIVER(cuDriverGetVersion)(&number);
  return {fmt::format("{}.{}", number / 1000, number % 1000 / 10), release()};
}

std::string to_text(const Version& version) {
  return fmt::format("Driver {}for CUDA {}", version.release ? *version.release + " " : "", version.cuda);
}

}  // namespace unstick::cli::driver
