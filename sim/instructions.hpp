#pragma once

#include <cstdint>
#include <vector>

#include "modules.hpp"

/// A kernel's PTX, decoded. Only integer arithmetic, branches and single words of global memory are known:
/// no floats, vectors, calls, barriers, or shared or local memory.
namespace sim {

/// Each register, special register and literal is a place in one array of values.
using Slot = uint32_t;

/// The array begins with these. Each of the first four has an x, a y and a z.
enum FixedSlot : Slot {
  tid_slot = 0,
  ntid_slot = 3,
  ctaid_slot = 6,
  nctaid_slot = 9,
  timer_slot = 12,
  zero_slot,
  fixed_slots
};

enum class Opcode {
  move,
  add,
  subtract,
  multiply_add,
  divide,
  remainder,
  compare,
  select,
  read_timer,
  load_parameter,
  load,
  store,
  atomic_add,
  branch,
  nothing,
  trap,
  end
};

/// The outcomes for which a comparison holds.
enum Outcomes : unsigned { if_less = 1, if_equal = 2, if_greater = 4 };

struct Instruction {
  Opcode opcode = Opcode::nothing;
  Slot guard = zero_slot;
  bool runs_if = false;  ///< The guard's value.
  unsigned bits = 64;    ///< Of the sources.
  unsigned result_bits = 64;
  bool is_signed = false;
  unsigned outcomes = 0;
  Slot result = zero_slot;
  Slot a = zero_slot;  ///< For an access, the base of its address.
  Slot b = zero_slot;
  Slot c = zero_slot;
  uint64_t offset = 0;  ///< Of an access.
  size_t index = 0;     ///< Of the parameter, or of the instruction that a branch goes to.
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<uint64_t> values;  ///< As a thread finds them.
  bool reads_timer = false;      ///< Then it touches no memory.
};

/// Throws CUDA_ERROR_NOT_SUPPORTED for PTX that is not known.
const Code& code_of(const Function& function);

}  // namespace sim
