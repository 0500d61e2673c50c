#pragma once

#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "support/free_ranges.hpp"

namespace unstick {

struct HostMapping {
  Range range;
  bool is_private;
};

/// What the host can read of the process's address space.
inline std::vector<HostMapping> readable_mappings() {
  std::vector<HostMapping> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t start = 0;
    uint64_t end = 0;
    char sharing = 0;
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " r%*2c%c", &start, &end, &sharing) == 3)
      found.push_back({{start, end - start}, sharing == 'p'});
  }
  return found;
}

}  // namespace unstick
