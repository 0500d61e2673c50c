#pragma once

#include <optional>
#include <span>

#include "objects/core/clock.hpp"
#include "objects/memory/physical.hpp"
#include "support/free_ranges.hpp"

/// What is mapped in the arenas, whether by unstick or by the program. Whatever can fail throws
/// `driver::Failure`, with the driver's own verdict.
namespace unstick::objects::mappings {

struct Mapping {
  Range range;
  std::shared_ptr<Physical> physical;  ///< Null for memory that can't be carried.
  size_t offset = 0;
  std::vector<CUmemAccessDesc> access = {};
  uint64_t version = 0;  ///< Unique to this mapping, and changes with its access.

  bool is_on_host() const {
    const CUmemLocationType type =
        physical ? physical->properties.location.type : CU_MEM_LOCATION_TYPE_INVALID;
    return type != CU_MEM_LOCATION_TYPE_INVALID && type != CU_MEM_LOCATION_TYPE_DEVICE;
  }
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
std::vector<Mapping> all();

/// Rises with every change to any mapping.
uint64_t changes();

/// When memory was last unmapped.
Tick last_unmapping();

/// Returns what the current instance has mapped, for the caller to unmap.
std::vector<Range> evict();

/// Repeats the mappings in an instance that need not be current. What the instance has mapped already stays.
class Replica {
 public:
  explicit Replica(const driver::Instance& instance) : instance_(instance) {}

  /// Either of the next two does this first.
  void add_reservations();

  /// Call inside a `CallScope`. False once the replica has all the mappings of device memory.
  bool add_some(size_t most);

  /// Call under an `ExclusiveScope`.
  void add_all();

  /// Lets go of the memory that the program has unmapped since. False if there was none.
  bool drop_stale();

  std::vector<Range> ranges() const;
  const std::vector<Range>& reservations() const { return reservations_; }

 private:
  bool add_missing(std::vector<Mapping> missing, size_t most);
  void add(const Mapping& mapping, CUmemGenericAllocationHandle handle);

  const driver::Instance& instance_;
  std::vector<Range> reservations_;
  std::map<uint64_t, Range> by_version_;
};

}  // namespace unstick::objects::mappings
