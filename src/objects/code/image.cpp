#include "objects/code/image.hpp"

#include "image/image.hpp"
#include "support/files.hpp"

namespace unstick::objects {

JitOptions::JitOptions(unsigned count, const CUjit_option* given_options, void* const* given_values) {
  if (given_options == nullptr) return;
  options.assign(given_options, given_options + count);
  if (given_values != nullptr) values.assign(given_values, given_values + count);
  values.resize(count);
}

void load(CUmodule& module, const void* image, JitOptions& jit, const driver::Instance& instance) {
  DRIVER(cuModuleLoadDataEx)
      .in(instance)
      .or_throw(&module, image, jit.options.size(), jit.options.data(), jit.values.data());
}

void load(CUlibrary& library, const void* image, JitOptions& jit, const driver::Instance& instance) {
  CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
  void* yes = as_pointer(1);
  DRIVER(cuLibraryLoadData)
      .in(instance)
      .or_throw(&library, image, jit.options.data(), jit.values.data(), jit.options.size(), &preserved, &yes,
                1);
}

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

bool Image::set_options(const JitOptions& given) {
  for (size_t i = 0; i < given.options.size(); ++i) {
    switch (given.options[i]) {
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
        options_.add(given.options[i], given.values[i]);
    }
  }
  return true;
}

std::vector<std::string_view> Image::parts() const {
  return embedded_ != nullptr ? ptx::unwrap(embedded_) : std::vector<std::string_view>{copy_};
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
  for (size_t i = 0; i < options_.options.size(); ++i) all.emplace(options_.options[i], options_.values[i]);
  JitOptions jit;
  for (const auto& [option, value] : all) jit.add(option, value);
  return DRIVER(cuModuleLoadDataEx)(&module, text.c_str(), jit.options.size(), jit.options.data(),
                                    jit.values.data());
}

}  // namespace unstick::objects
