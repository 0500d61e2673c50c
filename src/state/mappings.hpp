#pragma once

#include <optional>
#include <span>

#include "state/physical.hpp"
#include "support/free_ranges.hpp"

/// What is mapped in the arenas, whether by unstick or by the program. Whatever can fail throws
/// `driver::Failure`, with the driver's own verdict.
namespace unstick::state::mappings {

struct Mapping {
  Range range;
  std::shared_ptr<Physical> physical;  ///< Null for memory that can't be carried.
  size_t offset = 0;
  std::vector<CUmemAccessDesc> access = {};
};

/// `handle` is for memory that is no `Physical`.
void map(Mapping mapping, CUmemGenericAllocationHandle handle = 0);
void set_access(Range range, std::span<const CUmemAccessDesc> access);

/// Returns what was there.
std::vector<Mapping> unmap(Range range);

/// For unstick's own mappings, which go whatever the driver says.
void discard(uint64_t start);

std::optional<Mapping> at(uint64_t address);
bool any_in(Range range);

/// Returns what the current instance has mapped, for the caller to unmap.
std::vector<Range> evict();
void restore();

}  // namespace unstick::state::mappings
