#pragma once

#include <map>
#include <string>
#include <vector>

namespace unstick::sim {

struct Parameter {
  size_t offset;
  size_t size;
};

/// The declarations of a PTX module. The instructions are never read: see kernels.hpp.
struct Image {
  std::map<std::string, std::vector<Parameter>> entries;
  std::map<std::string, std::string> variables;  ///< Each one's initial bytes.
};

/// Reads PTX as nvcc lays it out. Throws `Error` for anything else.
Image read_image(const void* ptx);

}  // namespace unstick::sim
