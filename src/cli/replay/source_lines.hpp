#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

/// From an instruction's address to its line, by a cubin's symbols and line tables. Whatever can fail throws
/// `Malformed`.
namespace unstick::cli::replay {

struct Function {
  std::string name;
  uint64_t address = 0;
  uint64_t size = 0;
};

/// In a cubin that the driver has relocated, the addresses are the GPU's.
std::vector<Function> functions_of(std::string cubin);

/// Each is "FILE:LINE": the instruction's own, and then those of the calls by which it was inlined.
using Lines = std::vector<std::string>;

/// By the offset in the function from which each holds. `cubin` is as it was compiled.
std::map<uint64_t, Lines> line_table(std::string cubin, const std::string& function);

}  // namespace unstick::cli::replay
