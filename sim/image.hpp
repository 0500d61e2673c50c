#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "hardware.hpp"

namespace sim {

struct Parameter {
  std::string name;
  size_t offset;
  size_t size;
};

struct Entry {
  std::vector<Parameter> parameters;
  size_t most_threads = hardware::threads_per_block;
  size_t shared = 0;
  size_t local = 0;
  int most_registers = 255;
  std::set<std::string> callees;  ///< Of the driver's own functions.
  std::string text;               ///< From its name up to the next entry or function.
};

struct Variable {
  std::string bytes;  ///< Its initial value.
  bool is_constant = false;
  std::string imported_as = {};  ///< If it is an undefined symbol,
  uint64_t address = 0;          ///< and where the loader has been told that it lies.
};

/// The declarations of a PTX module. A kernel's instructions are read only if it is interpreted.
struct Image {
  size_t architecture = 0;
  std::map<std::string, Entry> entries;
  std::map<std::string, Variable> variables;
};

/// The pieces between any of the separators. None is empty.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// Reads PTX as nvcc lays it out, or one of the simulator's cubins. Throws `Error` for anything else.
Image read_image(const void* ptx);

}  // namespace sim
