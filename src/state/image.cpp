#include "state/image.hpp"

#include "driver/scopes.hpp"
#include "ptx/image.hpp"
#include "support/files.hpp"

namespace unstick::state {

Image Image::from_memory(const void* start) {
  Image image;
  if (ptx::unwrap(start).empty()) {
    image.copy_ = ptx::image_at(start);
  } else {
    image.embedded_ = start;
  }
  return image;
}

Image Image::from_file(const char* path) {
  Image image;
  image.copy_ = read_file(path);
  return image;
}

bool Image::set_options(std::span<const CUjit_option> options, void* const* values) {
  for (size_t i = 0; i < options.size(); ++i) {
    switch (options[i]) {
      case CU_JIT_WALL_TIME:
      case CU_JIT_INFO_LOG_BUFFER:
      case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
      case CU_JIT_ERROR_LOG_BUFFER:
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        break;
      case CU_JIT_GLOBAL_SYMBOL_NAMES:
      case CU_JIT_GLOBAL_SYMBOL_ADDRESSES:
      case CU_JIT_REFERENCED_KERNEL_NAMES:
      case CU_JIT_REFERENCED_VARIABLE_NAMES:
        return false;
      default:
        options_.push_back(options[i]);
        values_.push_back(values[i]);
    }
  }
  return true;
}

// Both give the driver copies of the options, since it writes results over some of them.

CUmodule Image::load_module(const driver::Instance& instance) const {
  std::vector options = options_;
  std::vector values = values_;
  CUmodule module = nullptr;
  DRIVER(cuModuleLoadDataEx)
      .in(instance)
      .or_throw(&module, data(), options.size(), options.data(), values.data());
  return module;
}

CUlibrary Image::load_library(const driver::Instance& instance) const {
  std::vector options = options_;
  std::vector values = values_;
  CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
  void* yes = as_pointer(1);
  CUlibrary library = nullptr;
  DRIVER(cuLibraryLoadData)
      .in(instance)
      .or_throw(&library, data(), options.data(), values.data(), options.size(), &preserved, &yes, 1);
  return library;
}

std::vector<std::string_view> Image::parts() const {
  return embedded_ != nullptr ? ptx::unwrap(embedded_) : std::vector<std::string_view>{copy_};
}

size_t Image::size() const {
  size_t total = 0;
  for (const std::string_view part : parts()) total += part.size();
  return total;
}

std::vector<std::string> Image::targets() const { return ptx::targets_of(parts().front()); }

std::vector<Image::Source> Image::sources(unsigned architecture) const {
  std::vector<Source> found;
  for (const std::string_view part : parts()) {
    if (std::optional<std::string> text = ptx::ptx_for(part, architecture))
      found.push_back({std::move(*text), std::string(ptx::ptxas_options_for(part, architecture))});
  }
  return found;
}

CUresult Image::load_alike(CUmodule& module, const std::string& text,
                           const std::map<CUjit_option, void*>& more) const {
  std::map<CUjit_option, void*> all = more;
  for (size_t i = 0; i < options_.size(); ++i) all.emplace(options_[i], values_[i]);
  std::vector<CUjit_option> options;
  std::vector<void*> values;
  for (const auto& [option, value] : all) {
    options.push_back(option);
    values.push_back(value);
  }
  return DRIVER(cuModuleLoadDataEx)(&module, text.c_str(), options.size(), options.data(), values.data());
}

ptx::ModuleFacts Image::facts(CUdevice device) const { return {parts(), driver::architecture_of(device)}; }

}  // namespace unstick::state
