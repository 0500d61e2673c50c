#pragma once

#include <map>
#include <string>
#include <vector>

#include "hardware.hpp"

namespace sim {

struct Parameter {
  size_t offset;
  size_t size;
};

struct Entry {
  std::vector<Parameter> parameters;
  size_t most_threads = hardware::threads_per_block;
  size_t shared = 0;
  size_t local = 0;
  int most_registers = 255;
  bool calls_malloc = false;
  bool is_sliced = false;  ///< Its last parameter is `unstick_slice`.
};

struct Variable {
  std::string bytes;  ///< Its initial value.
  bool is_constant = false;
  std::string imported_as = {};  ///< If it is an undefined symbol,
  uint64_t address = 0;          ///< and where the loader has been told that it lies.
};

/// The declarations of a PTX module. The instructions are never read: see kernels.hpp.
struct Image {
  size_t architecture = 0;
  std::map<std::string, Entry> entries;
  std::map<std::string, Variable> variables;
};

/// Reads PTX as nvcc lays it out, or one of the simulator's cubins. Throws `Error` for anything else.
Image read_image(const void* ptx);

}  // namespace sim
