#include "recovery/damage.hpp"

#include "driver/known_libraries.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/arena.hpp"
#include "objects/memory/guards.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/mappings.hpp"
#include "support/margins.hpp"

namespace unstick::recovery {
namespace {

using diagnose::Stretch;
using objects::mappings::Mapping;

bool is_same(const std::vector<CUmemAccessDesc>& one, const std::vector<CUmemAccessDesc>& other) {
  return std::is_permutation(
      one.begin(), one.end(), other.begin(), other.end(),
      [](const auto& a, const auto& b) { return a.location.id == b.location.id && a.flags == b.flags; });
}

bool is_read_only(const std::vector<CUmemAccessDesc>& access) {
  return !access.empty() && std::all_of(access.begin(), access.end(), [](const auto& each) {
    return each.flags == CU_MEM_ACCESS_FLAGS_PROT_READ;
  });
}

/// What the program has mapped by itself is one buffer for each mapping, which it may have divided.
std::vector<Stretch> mapped_stretches() {
  std::vector<Stretch> found;
  std::vector<CUmemAccessDesc> access;  // Of the last stretch.
  for (const Mapping& each : objects::mappings::all()) {
    const bool adjoins = !found.empty() && found.back().range.end() == each.range.start;
    if (each.physical && each.physical->is_guard) {
      if (adjoins) found.back().guard = each.physical.get();
      continue;
    }
    if (!adjoins || !is_same(each.access, access)) found.emplace_back().range.start = each.range.start;
    access = each.access;
    Stretch& stretch = found.back();
    stretch.range.size += each.range.size;
    stretch.reach = margin_for(stretch.range.size) + objects::Arena::step;
    if (objects::allocations::locate(each.range.start).is_claimed || is_read_only(access)) continue;
    stretch.buffers.push_back(each.range);
    stretch.is_divided = true;
  }
  return found;
}

/// Pinned memory lies among the host's own, so its buffers are taken to adjoin if they are near.
void add_pinned(Range buffer, std::vector<Stretch>& pinned) {
  constexpr size_t near = objects::Arena::step;
  if (pinned.empty() || buffer.start > pinned.back().range.end() + near)
    pinned.push_back({.range = buffer, .reach = near, .buffers = {}});
  pinned.back().range.size = buffer.end() - pinned.back().range.start;
  pinned.back().buffers.push_back(buffer);
}

std::vector<Stretch> all_stretches() {
  std::vector<Stretch> found = mapped_stretches();
  std::vector<Range> on_host = objects::host_memory::registered();
  const driver::LoadedCode code;
  std::map<const objects::CallStack*, bool> by_framework;
  auto stretch = found.begin();
  objects::allocations::for_each([&](const objects::allocations::Allocation& each) {
    if (!each.on_device) return on_host.push_back(each.range);
    while (stretch != found.end() && stretch->range.end() <= each.range.start) ++stretch;
    if (stretch == found.end() || !stretch->range.contains(each.range.start)) return;
    stretch->buffers.push_back(each.range);
    // A buffer of `cuMemAlloc`'s has no callers once too many are known.
    stretch->is_divided |= each.callers == nullptr && stretch->guard != nullptr && !each.is_variable;
    if (each.callers == nullptr) return;
    const auto [known, is_new] = by_framework.emplace(each.callers, false);
    if (is_new) known->second = driver::known_libraries::divides_buffers(code, *each.callers);
    stretch->is_divided |= known->second;
  });
  std::sort(on_host.begin(), on_host.end(), [](Range one, Range other) { return one.start < other.start; });
  std::vector<Stretch> pinned;
  for (const Range each : on_host) add_pinned(each, pinned);
  found.insert(found.end(), pinned.begin(), pinned.end());
  std::sort(found.begin(), found.end(),
            [](const Stretch& one, const Stretch& other) { return one.range.start < other.range.start; });
  return found;
}

/// For a buffer from before the fault. A stuck program can free, but not allocate.
bool is_gone(Range buffer) {
  const objects::allocations::Place place = objects::allocations::locate(buffer.start);
  return place.is_claimed
             ? !place.allocation
             : !objects::mappings::at(buffer.start) && !objects::host_memory::is_registered(buffer.start);
}

}  // namespace

DamageCheck::DamageCheck() : record_{.is_answered = true, .accesses = {}}, stretches_(all_stretches()) {}

DamageCheck::DamageCheck(diagnose::SuspectArguments suspects)
    : suspects_(std::move(suspects)),
      record_(driver::fault_record::read(driver::current().code())),
      stretches_(all_stretches()) {}

std::optional<report::Access> DamageCheck::access() const {
  if (record_.accesses.empty()) return std::nullopt;
  report::Access found{record_.accesses.front().address, record_.accesses.front().is_write};
  uint64_t least = UINT64_MAX;
  for (const Stretch* given : diagnose::pointed_to(stretches_, suspects_)) {
    const Stretch& each = *given;
    const uint64_t gap = diagnose::distance(each.range, found.address);
    if (each.buffers.empty() || gap > each.reach || gap >= least) continue;
    least = gap;
    const Range nearest = found.address < each.range.start ? each.buffers.front() : each.buffers.back();
    found.beside = {nearest.start, nearest.size};
    found.is_divided = each.is_divided;
  }
  return found;
}

std::vector<Range> DamageCheck::buffers_at_risk(const Reader& reader) {
  std::map<const void*, bool> is_broken;
  for (Stretch& each : stretches_) {
    const std::optional<Mapping> guard = objects::mappings::at(each.range.end());
    if (each.guard == nullptr || !guard) continue;
    const auto [known, is_new] = is_broken.emplace(each.guard, false);
    if (is_new) {
      const driver::ScopedContext scope(reader.contexts.at(guard->physical->properties.location.id),
                                        reader.instance);
      known->second = objects::guards::is_broken(guard->range, reader.instance);
      if (known->second) objects::guards::mend(guard->range, reader.instance);
    }
    each.is_guard_broken |= known->second;
  }
  std::vector<Range> found = diagnose::buffers_at_risk(stretches_, record_, suspects_);
  std::erase_if(found, is_gone);
  return found;
}

}  // namespace unstick::recovery
