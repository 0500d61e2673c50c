#include "objects/memory/mappings.hpp"

#include "driver/reservation.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::mappings {
namespace {

struct Mapped {
  Mutex<LockKind::mappings> mutex;
  std::map<uint64_t, Mapping> by_start;
  std::atomic<uint64_t> changes = 0;
  std::atomic<Tick> last_unmapping = 0;
};

void update(std::vector<CUmemAccessDesc>& access, const CUmemAccessDesc& change) {
  std::erase_if(access, [&](const CUmemAccessDesc& each) {
    return each.location.type == change.location.type && each.location.id == change.location.id;
  });
  if (change.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access.push_back(change);
}

/// Any other mapping is a recovery blocker, and goes only with a reset.
bool is_carried(const Mapping& mapping) {
  return mapping.physical && driver::reservation::overlaps_any(mapping.range);
}

}  // namespace

void map(Mapping mapping, CUmemGenericAllocationHandle handle) {
  const Range range = mapping.range;
  DRIVER(cuMemMap).or_throw(range.start, range.size, mapping.offset,
                            mapping.physical ? mapping.physical->handle() : handle, 0);
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  mapping.version = ++mapped.changes;
  mapped.by_start[range.start] = std::move(mapping);
}

void set_access(Range range, std::span<const CUmemAccessDesc> access) {
  DRIVER(cuMemSetAccess).or_throw(range.start, range.size, access.data(), access.size());
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  for (auto each = mapped.by_start.lower_bound(range.start);
       each != mapped.by_start.end() && each->first < range.end(); ++each) {
    for (const CUmemAccessDesc& change : access) update(each->second.access, change);
    each->second.version = ++mapped.changes;
  }
}

std::vector<Mapping> unmap(Range range) {
  DRIVER(cuMemUnmap).or_throw(range.start, range.size);
  std::vector<Mapping> gone;
  auto& mapped = immortal<Mapped>();
  mapped.last_unmapping = tick();
  const std::lock_guard lock(mapped.mutex);
  for (auto each = mapped.by_start.lower_bound(range.start);
       each != mapped.by_start.end() && each->first < range.end();) {
    gone.push_back(std::move(each->second));
    each = mapped.by_start.erase(each);
    ++mapped.changes;
  }
  return gone;
}

void discard(uint64_t start) {
  auto& mapped = immortal<Mapped>();
  std::unique_lock lock(mapped.mutex);
  const auto node = mapped.by_start.extract(start);
  ++mapped.changes;
  lock.unlock();
  if (node) DRIVER(cuMemUnmap)(start, node.mapped().range.size);
  mapped.last_unmapping = tick();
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

std::vector<Mapping> all() {
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  std::vector<Mapping> found;
  for (const auto& [start, each] : mapped.by_start) found.push_back(each);
  return found;
}

uint64_t changes() { return immortal<Mapped>().changes; }

Tick last_unmapping() { return immortal<Mapped>().last_unmapping; }

std::vector<Range> evict() {
  auto& mapped = immortal<Mapped>();
  const std::lock_guard lock(mapped.mutex);
  std::vector<Range> ranges;
  for (const auto& [start, each] : mapped.by_start) ranges.push_back(each.range);
  std::erase_if(mapped.by_start, [](const auto& each) { return !is_carried(each.second); });
  return ranges;
}

void Replica::add_reservations() {
  const std::vector<Range> reserved = driver::reservation::all();
  while (reservations_.size() < reserved.size()) {
    driver::reservation::repeat_in(instance_, reserved[reservations_.size()]);
    reservations_.push_back(reserved[reservations_.size()]);
  }
}

bool Replica::add_some(size_t most) {
  std::vector<Mapping> wanted = all();
  // Mapping host memory changes what the CPU sees, and the program may be putting other memory there.
  std::erase_if(wanted, [](const Mapping& each) { return each.is_on_host(); });
  return add_missing(std::move(wanted), most);
}

void Replica::add_all() { add_missing(all(), ~size_t{0}); }

bool Replica::add_missing(std::vector<Mapping> missing, size_t most) {
  std::erase_if(missing,
                [&](const Mapping& each) { return !is_carried(each) || by_version_.contains(each.version); });
  // After that list is made, so that nothing in the list can overlap what stays.
  drop_stale();
  add_reservations();
  // Each slab maps a guard twice, so a handle may serve many mappings. The mappings then keep the memory.
  std::map<Physical*, CUmemGenericAllocationHandle> handles;
  const std::shared_ptr<void> releases(nullptr, [&](void*) {
    for (const auto& [physical, handle] : handles) DRIVER(cuMemRelease).in(instance_)(handle);
  });
  for (const Mapping& each : std::span(missing).first(std::min(most, missing.size()))) {
    const driver::reservation::KeepHostAccess keep;
    if (!handles.contains(each.physical.get())) {
      CUmemGenericAllocationHandle handle = 0;
      DRIVER(cuMemImportFromShareableHandle)
          .in(instance_)
          .or_throw(&handle, as_pointer(each.physical->descriptor()), Physical::by_descriptor);
      handles.emplace(each.physical.get(), handle);
    }
    add(each, handles.at(each.physical.get()));
  }
  return missing.size() > most;
}

void Replica::add(const Mapping& mapping, CUmemGenericAllocationHandle handle) {
  const auto [start, size] = mapping.range;
  CUresult result = DRIVER(cuMemMap).in(instance_)(start, size, mapping.offset, handle, 0);
  if (result == CUDA_SUCCESS && !mapping.access.empty()) {
    result = DRIVER(cuMemSetAccess).in(instance_)(start, size, mapping.access.data(), mapping.access.size());
    if (result != CUDA_SUCCESS) DRIVER(cuMemUnmap).in(instance_)(start, size);
  }
  if (result != CUDA_SUCCESS)
    throw driver::Failure(result, "mapping the program's memory returned " + driver::error_name(result));
  by_version_.emplace(mapping.version, mapping.range);
}

bool Replica::drop_stale() {
  std::vector<Range> stale;
  auto& mapped = immortal<Mapped>();
  std::unique_lock lock(mapped.mutex);
  std::erase_if(by_version_, [&](const auto& each) {
    const auto now = mapped.by_start.find(each.second.start);
    if (now != mapped.by_start.end() && now->second.version == each.first) return false;
    return stale.push_back(each.second), true;
  });
  lock.unlock();
  const driver::reservation::KeepHostAccess keep;
  for (const Range each : stale) DRIVER(cuMemUnmap).in(instance_).or_throw(each.start, each.size);
  return !stale.empty();
}

std::vector<Range> Replica::ranges() const {
  std::vector<Range> found;
  for (const auto& [version, range] : by_version_) found.push_back(range);
  return found;
}

}  // namespace unstick::objects::mappings
