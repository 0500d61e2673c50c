#pragma once

#include <set>
#include <span>
#include <vector>

#include "driver/fault_record.hpp"

/// Which buffers a kernel may have overwritten on its way to an illegal access. No CUDA calls.
///
/// A kernel that runs off its buffer writes over whatever lies next to that, and faults only where the mapped
/// memory ends. So the unit here is a stretch: memory that is mapped alike, without a gap. Three things show
/// an overrun: a write that faults beside a stretch, a broken guard, and a read that faults just past a
/// stretch. None shows where in a stretch the overrun began. So if the stretch holds several buffers, or one
/// that a framework divides, they are all at risk.
namespace unstick::diagnose {

struct Stretch {
  Range range;                  ///< Without its guards.
  size_t reach = 0;             ///< An access this near to it is taken to have come from it.
  std::vector<Range> buffers;   ///< The live ones.
  bool is_divided = false;      ///< unstick can't see what lies inside its buffers.
  const void* guard = nullptr;  ///< Stretches that share a guard have the same value.
  bool is_guard_broken = false;
};

/// An address among a launch's arguments.
struct Argument {
  uint64_t address;
  bool is_const;  ///< By the kernel's signature, which a C name lacks.
};

struct SuspectArguments {
  std::vector<std::vector<Argument>> of_launches;
  bool are_complete = true;  ///< If not, the guilty kernel may have been given any buffer.
};

/// 0 inside the range.
uint64_t distance(Range range, uint64_t address);

/// Here and below, `stretches` is in order of address, as is the result.
std::set<const Stretch*> pointed_to(std::span<const Stretch> stretches, const SuspectArguments& suspects);

std::vector<Range> buffers_at_risk(std::span<const Stretch> stretches,
                                   const driver::fault_record::Record& record,
                                   const SuspectArguments& suspects);

}  // namespace unstick::diagnose
