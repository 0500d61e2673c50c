#pragma once

#include <fstream>
#include <sstream>
#include <string>

namespace unstick {

/// The file's bytes, or nothing at all if it can't be read.
inline std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

}  // namespace unstick
