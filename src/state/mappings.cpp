#include "state/mappings.hpp"

#include <cstring>

#include "driver/reservation.hpp"
#include "support/immortal.hpp"

namespace unstick::state::mappings {
namespace {

struct Mapped {
  std::mutex mutex;
  std::map<uint64_t, Mapping> by_start;
};

void update(std::vector<CUmemAccessDesc>& access, const CUmemAccessDesc& change) {
  std::erase_if(access, [&](const CUmemAccessDesc& each) {
    return each.location.type == change.location.type && each.location.id == change.location.id;
  });
  if (change.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access.push_back(change);
}

bool are_alike(const Mapping& one, const Mapping& other) {
  const auto is_same = [](const auto& a, const auto& b) { return std::memcmp(&a, &b, sizeof a) == 0; };
  return is_same(one.physical->properties.location, other.physical->properties.location) &&
         std::equal(one.access.begin(), one.access.end(), other.access.begin(), other.access.end(), is_same);
}

}  // namespace

void map(Mapping mapping, CUmemGenericAllocationHandle handle) {
  const Range range = mapping.range;
  DRIVER(cuMemMap).or_throw(range.start, range.size, mapping.offset,
                            mapping.physical ? mapping.physical->handle() : handle, 0);
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  mapped.by_start[range.start] = std::move(mapping);
}

void set_access(Range range, std::span<const CUmemAccessDesc> access) {
  DRIVER(cuMemSetAccess).or_throw(range.start, range.size, access.data(), access.size());
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  for (auto each = mapped.by_start.lower_bound(range.start);
       each != mapped.by_start.end() && each->first < range.end(); ++each) {
    for (const CUmemAccessDesc& change : access) update(each->second.access, change);
  }
}

std::vector<Mapping> unmap(Range range) {
  DRIVER(cuMemUnmap).or_throw(range.start, range.size);
  std::vector<Mapping> gone;
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  for (auto each = mapped.by_start.lower_bound(range.start);
       each != mapped.by_start.end() && each->first < range.end();) {
    gone.push_back(std::move(each->second));
    each = mapped.by_start.erase(each);
  }
  return gone;
}

void discard(uint64_t start) {
  auto& mapped = immortal<Mapped>();
  std::unique_lock lock(mapped.mutex);
  const auto node = mapped.by_start.extract(start);
  lock.unlock();
  if (node) DRIVER(cuMemUnmap)(start, node.mapped().range.size);
}

std::optional<Mapping> at(uint64_t address) {
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  const Mapping* found = entry_at(mapped.by_start, address);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

bool any_in(Range range) {
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  const auto next = mapped.by_start.lower_bound(range.start);
  return next != mapped.by_start.end() && next->first < range.end();
}

std::vector<Range> evict() {
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  std::vector<Range> ranges;
  for (const auto& [start, each] : mapped.by_start) ranges.push_back(each.range);
  std::erase_if(mapped.by_start, [](const auto& each) { return !each.second.physical; });
  return ranges;
}

void restore() {
  std::set<uint64_t> borders;
  for (const Range each : driver::reservation::all()) {
    driver::reservation::repeat_in(driver::current(), each);
    borders.insert(each.start);
  }
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  std::vector<Mapping> runs;  // Neighbours with the same access get it in one call.
  for (const auto& [start, each] : mapped.by_start) {
    DRIVER(cuMemMap).or_throw(start, each.range.size, each.offset, each.physical->handle(), 0);
    if (!runs.empty() && runs.back().range.end() == start && !borders.contains(start) &&
        are_alike(runs.back(), each)) {
      runs.back().range.size += each.range.size;
    } else if (!each.access.empty()) {
      runs.push_back(each);
    }
  }
  for (const Mapping& each : runs)
    DRIVER(cuMemSetAccess)
        .or_throw(each.range.start, each.range.size, each.access.data(), each.access.size());
}

}  // namespace unstick::state::mappings
