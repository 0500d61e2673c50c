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

std::vector<std::string> Image::ptx_texts(unsigned architecture) const {
  std::vector<std::string> texts;
  for (const std::string_view part : parts()) {
    if (std::optional<std::string> text = ptx::ptx_for(part, architecture)) texts.push_back(std::move(*text));
  }
  return texts;
}

ptx::ModuleFacts Image::facts(CUdevice device) const { return {parts(), driver::architecture_of(device)}; }

}  // namespace unstick::state
