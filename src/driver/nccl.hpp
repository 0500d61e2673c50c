#pragma once

#include <string_view>

#include "driver/loaded_code.hpp"

/// Private to NCCL: the names of its kernels, whose first argument begins with their communicator's address.
namespace unstick::driver::nccl {

/// For a mangled name.
inline bool is_collective(std::string_view kernel) {
  const size_t start = kernel.find_first_not_of("_Z0123456789");
  return start != kernel.npos && kernel.substr(start).starts_with("nccl") &&
         kernel.find("Kernel", start) != kernel.npos;
}

/// For a library's file, and its function that the program called.
inline bool is_library(const LoadedObject& object, std::string_view entry) {
  return object.file_name().starts_with("libnccl") || entry.starts_with("nccl");
}

}  // namespace unstick::driver::nccl
