#pragma once

#include <string_view>
#include <vector>

namespace unstick::ptx {

/// The names in one operand; numbers are left out.
struct Operand {
  std::vector<std::string_view> names;
  bool is_address = false;  ///< Written in square brackets.
  bool is_list = false;     ///< Written in round brackets, as a call's results and arguments are.
};

struct Instruction {
  std::string_view opcode;
  std::vector<Operand> operands;
};

/// A kernel or a device function that has a body.
struct Routine {
  bool is_kernel = false;
  std::vector<std::string_view> parameters;
  std::vector<Instruction> body;
};

/// Reads PTX text, passing over what it doesn't know. The result holds views of `text`.
/// Throws `Malformed`.
std::vector<Routine> read_routines(std::string_view text);

}  // namespace unstick::ptx
