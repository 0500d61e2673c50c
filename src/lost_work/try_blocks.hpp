#pragma once

#include <vector>

#include "driver/python_frames.hpp"
#include "objects/core/clock.hpp"

/// When a Python program last entered each block that catches errors, or that counts its runs. No
/// CUDA calls.
///
/// Two stacks can't show whether a block has run again between them, since a loop inside it looks the same as
/// one around it. So python/hooks has the interpreter report the first line of such blocks, in the code that
/// changes older tensors.
namespace unstick::lost_work::try_blocks {

using Stack = std::vector<driver::python_frames::Level>;

/// Whether the stack has a position that no earlier call was given, whose blocks may not be watched yet.
bool take_new_positions(const Stack& stack);

void add_first_line(uint64_t code, int line);

/// Another may get its address.
void forget_code(uint64_t code);
uint64_t codes_forgotten();

/// The caller's innermost frame has reached that line. False if no block begins there.
bool record_line(int line);

struct Entry {
  driver::python_frames::Level at;
  objects::Tick time;
};

struct Entries {
  std::vector<Entry> latest;
  objects::Tick forgotten = 0;  ///< Those before this may be missing.
};

/// Those that were made by the frames of that stack, or by earlier ones at the same addresses.
Entries entries_of(const Stack& stack);

}  // namespace unstick::lost_work::try_blocks
