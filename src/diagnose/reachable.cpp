#include "diagnose/reachable.hpp"

#include <fmt/core.h>
#include <sys/uio.h>

#include "driver/reservation.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/mappings.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::diagnose {
namespace {

using capture::largest_piece;
using objects::mappings::Mapping;

constexpr size_t largest_small_region = size_t{64} << 20;
/// Large regions leave this much room for the small ones that they may point to.
constexpr size_t kept_for_small = size_t{256} << 20;
/// Of a larger region, only a window from each pointer on is saved.
constexpr size_t largest_whole = size_t{2} << 30;
constexpr size_t window = size_t{512} << 20;

CUmemAccess_flags access_of(const Mapping& mapping, CUdevice device) {
  for (const CUmemAccessDesc& each : mapping.access) {
    if (each.location.type == CU_MEM_LOCATION_TYPE_DEVICE && each.location.id == device && mapping.physical)
      return each.flags;
  }
  return CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

/// The mappings that the device can use, in groups that have no gap.
std::vector<std::vector<Mapping>> usable_stretches(CUdevice device, bool with_guards) {
  std::vector<std::vector<Mapping>> found;
  for (Mapping& each : objects::mappings::all()) {
    if (access_of(each, device) == CU_MEM_ACCESS_FLAGS_PROT_NONE || (each.physical->is_guard && !with_guards))
      continue;
    if (found.empty() || found.back().back().range.end() != each.range.start) found.emplace_back();
    found.back().push_back(std::move(each));
  }
  return found;
}

Range span_of(const std::vector<Mapping>& stretch) {
  return {stretch.front().range.start, stretch.back().range.end() - stretch.front().range.start};
}

}  // namespace

ReachableMemory::ReachableMemory(capture::Manifest& manifest, const driver::Instance& instance,
                                 CUdevice device)
    : manifest_(manifest), instance_(instance), device_(device) {
  std::map<uint64_t, uint64_t> ends;
  objects::allocations::for_each([&](const objects::allocations::Allocation& each) {
    if (each.on_device) ends.emplace(each.range.start, each.range.end());
    if (!each.on_device) regions_.push_back({each.range, true});
  });
  for (const Range each : objects::host_memory::registered()) regions_.push_back({each, true});
  for (const auto& stretch : usable_stretches(device, false)) {
    const Range whole = span_of(stretch);
    uint64_t at = whole.start;
    const auto add_up_to = [&](uint64_t end, bool is_allocation) {
      if (end > at) regions_.push_back({{at, end - at}, false, is_allocation});
      at = std::max(at, end);
    };
    for (auto each = ends.lower_bound(whole.start); each != ends.lower_bound(whole.end()); ++each) {
      add_up_to(each->first, false);
      add_up_to(std::min(each->second, whole.end()), true);
    }
    add_up_to(whole.end(), false);
  }
  std::sort(regions_.begin(), regions_.end(),
            [](const Region& one, const Region& other) { return one.range.start < other.range.start; });
}

void ReachableMemory::find_targets(uint64_t address, std::set<Target>& into) const {
  // Code that counts from 1 keeps a pointer to just before its array.
  constexpr uint64_t just_before = 64;
  const auto add = [&](const Region& region, uint64_t within) {
    into.emplace(&region, (within - region.range.start) / largest_piece * largest_piece);
  };
  auto each = std::partition_point(regions_.begin(), regions_.end(),
                                   [&](const Region& one) { return one.range.end() < address; });
  // One buffer may start where another ends, and the pointer then be either's.
  if (each != regions_.end() && each->range.end() == address) {
    if (each->is_allocation || std::next(each) == regions_.end() || !std::next(each)->range.contains(address))
      add(*each, address - 1);
    ++each;
  }
  if (each != regions_.end() && each->range.contains(address)) {
    add(*each, address);
    if ((each++)->is_allocation) return;
  }
  if (each != regions_.end() && each->range.start - address <= just_before) add(*each, each->range.start);
}

void ReachableMemory::add_pointer(uint64_t address) {
  scan({reinterpret_cast<const char*>(&address), sizeof address});
}

void ReachableMemory::scan(std::string_view bytes) {
  if (regions_.empty()) return;
  const uint64_t lowest = regions_.front().range.start - largest_piece;
  const uint64_t span = regions_.back().range.end() - lowest;
  std::set<Target> found;
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    if (const auto word = load_unaligned<uint64_t>(&bytes[at]); word - lowest <= span)
      find_targets(word, found);
  }
  const std::lock_guard lock(mutex_);
  for (const Target& each : found) {
    if (known_.insert(each).second) due_.push_back(each);
  }
}

void ReachableMemory::read(const Region& region, uint64_t start, std::span<char> into) const {
  if (region.is_pinned) {
    // The program's threads may be writing there, or unmapping what they have registered.
    const iovec own{into.data(), into.size()};
    const iovec pinned{as_pointer(start), into.size()};
    if (std::cmp_not_equal(process_vm_readv(getpid(), &own, 1, &pinned, 1, 0), into.size()))
      throw std::system_error(errno, std::generic_category(), "can't read pinned memory");
    return;
  }
  // A copy stays within one mapping, since the next may be another device's memory.
  while (!into.empty()) {
    const size_t size = std::min(into.size(), objects::mappings::at(start).value().range.end() - start);
    DRIVER(cuMemcpyDtoH_v2).in(instance_).or_throw(into.data(), start, size);
    start += size;
    into = into.subspan(size);
  }
}

void ReachableMemory::save_part(const Region& region, Range part, uint64_t room_to_leave,
                                capture::Writer& writer) {
  if (!saved_.contains(&region) && saved_.size() == capture::most_buffers) {
    has_too_many_ = true;
    return;
  }
  Saved& saved = saved_[&region];
  if (saved.buffer == nullptr) {
    saved.buffer = &manifest_.buffers.emplace_back(
        capture::Buffer{region.range.start, region.is_pinned, region.is_allocation, {region.range.size}});
  }
  for (uint64_t at = part.start; at < std::min(part.end(), region.range.size); at += largest_piece) {
    const Range piece{at, std::min(largest_piece, region.range.size - at)};
    if (piece.size + room_to_leave > room_ || !saved.pieces.insert(at).second) continue;
    room_ -= piece.size;
    writer.add(
        saved.buffer->data, piece, [&](std::span<char> into) { read(region, region.range.start + at, into); },
        [this](std::string_view bytes) { scan(bytes); });
  }
}

/// Of each large region, this saves one piece. Returns those targets.
std::vector<ReachableMemory::Target> ReachableMemory::save_small(capture::Writer& writer) {
  std::vector<Target> large;
  for (writer.wait(); !due_.empty(); writer.wait()) {
    std::vector<Target> due = std::exchange(due_, {});
    std::stable_sort(due.begin(), due.end(), [](const Target& one, const Target& other) {
      return one.first->range.size < other.first->range.size;
    });
    for (const auto& [region, at] : due) {
      const bool is_small = region->range.size <= largest_small_region;
      save_part(*region, is_small ? Range{0, region->range.size} : Range{at, largest_piece}, 0, writer);
      if (!is_small) large.emplace_back(region, at);
    }
  }
  return large;
}

void ReachableMemory::save(capture::Writer& writer, FunctionRef<void()> before_large_buffers) {
  std::vector<Target> large = save_small(writer);
  if (!large.empty()) before_large_buffers();
  for (size_t i = 0; i < large.size(); ++i) {
    const auto [region, at] = large[i];
    const size_t size = region->range.size;
    const bool is_whole = size <= largest_whole && size + kept_for_small <= room_;
    save_part(*region, is_whole ? Range{0, size} : Range{at, window}, kept_for_small, writer);
    for (const Target& each : save_small(writer)) large.push_back(each);
  }

  list_addresses();
  uint64_t missing = 0;
  for (const capture::Buffer& each : manifest_.buffers) missing += each.data.bytes;
  if (missing -= capture::most_memory - room_; missing != 0)
    manifest_.left_out.push_back(report::in_units(missing) +
                                 " of large buffers, which a replay has as zeros");
  if (has_too_many_)
    manifest_.left_out.push_back("the buffers past the first " + report::with_commas(capture::most_buffers));
}

void ReachableMemory::list_addresses() {
  std::set<uint64_t> starts;
  for (const capture::Buffer& each : manifest_.buffers) {
    if (!each.is_pinned) starts.insert(each.address);
  }
  const auto has_buffer = [&](Range range) {
    return starts.lower_bound(range.start) != starts.lower_bound(range.end());
  };
  for (const Range each : driver::reservation::all()) {
    if (has_buffer(each)) manifest_.reserved.push_back(each);
  }
  for (const std::vector<Mapping>& stretch : usable_stretches(device_, true)) {
    if (!has_buffer(span_of(stretch))) continue;
    for (const Mapping& each : stretch) {
      const bool is_read_only = access_of(each, device_) == CU_MEM_ACCESS_FLAGS_PROT_READ;
      if (&each == &stretch.front() || manifest_.mapped.back().is_read_only != is_read_only)
        manifest_.mapped.push_back({{each.range.start, 0}, is_read_only});
      manifest_.mapped.back().range.size += each.range.size;
    }
  }
}

}  // namespace unstick::diagnose
