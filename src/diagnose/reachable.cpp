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

/// Of a larger region, only a window from each pointer on is saved.
constexpr size_t largest_whole = size_t{2} << 30;
constexpr size_t window = size_t{512} << 20;

std::optional<CUcontext> context_for(const Mapping& mapping, const std::map<CUdevice, CUcontext>& contexts) {
  for (const CUmemAccessDesc& each : mapping.access) {
    if (mapping.physical && each.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        contexts.contains(each.location.id))
      return contexts.at(each.location.id);
  }
  return std::nullopt;
}

bool is_read_only(const Mapping& mapping) {
  return std::none_of(mapping.access.begin(), mapping.access.end(),
                      [](const auto& each) { return each.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE; });
}

/// The mappings that lie next to each other with no gap, in groups.
std::vector<std::vector<Mapping>> usable_stretches(bool with_guards) {
  std::vector<std::vector<Mapping>> found;
  for (Mapping& each : objects::mappings::all()) {
    if (each.access.empty() || !each.physical || (each.physical->is_guard && !with_guards)) continue;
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
                                 const std::map<CUdevice, CUcontext>& contexts)
    : manifest_(manifest), instance_(instance), contexts_(contexts) {
  objects::allocations::for_each([&](const auto& each) {
    allocations_.push_back({each.range, !each.on_device});
  });
  for (const auto& each : usable_stretches(false)) mappings_.push_back({span_of(each)});
  for (const Range each : objects::host_memory::registered()) mappings_.push_back({each, true});
  std::sort(mappings_.begin(), mappings_.end(),
            [](const Region& one, const Region& other) { return one.range.start < other.range.start; });
  for (const auto* regions : {&allocations_, &mappings_}) {
    if (!regions->empty()) lowest_ = std::min(lowest_, regions->front().range.start);
  }
}

const ReachableMemory::Region* ReachableMemory::region_at(uint64_t address) const {
  for (const auto* regions : {&allocations_, &mappings_}) {
    const auto next = std::partition_point(regions->begin(), regions->end(),
                                           [&](const Region& each) { return each.range.start <= address; });
    if (next != regions->begin() && std::prev(next)->range.contains(address)) return &*std::prev(next);
  }
  return nullptr;
}

void ReachableMemory::add_pointer(uint64_t address) {
  scan({reinterpret_cast<const char*>(&address), sizeof address});
}

void ReachableMemory::scan(std::string_view bytes) {
  constexpr uint64_t beyond_any_address = uint64_t{1} << 47;
  std::set<Target> found;
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const auto word = load_unaligned<uint64_t>(&bytes[at]);
    if (word < lowest_ || word >= beyond_any_address) continue;
    const Region* before = region_at(word - 1);
    const Region* region = region_at(word);
    const bool is_unallocated =
        !mappings_.empty() && region >= &mappings_.front() && region <= &mappings_.back();
    // One buffer may start where another ends, and the pointer then be either's.
    if (before != nullptr && before->range.end() == word) {
      found.emplace(before, (before->range.size - 1) / largest_piece);
      if (is_unallocated) continue;
    }
    if (region != nullptr) found.emplace(region, (word - region->range.start) / largest_piece);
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
  while (!into.empty()) {
    const std::optional<Mapping> mapping = objects::mappings::at(start);
    const std::optional<CUcontext> context = mapping ? context_for(*mapping, contexts_) : std::nullopt;
    if (!context) throw std::runtime_error(fmt::format("the memory at {:#x} can't be read", start));
    const size_t size = std::min(into.size(), mapping->range.end() - start);
    const driver::ScopedContext scope(*context, instance_);
    DRIVER(cuMemcpyDtoH_v2).in(instance_).or_throw(into.data(), start, size);
    start += size;
    into = into.subspan(size);
  }
}

void ReachableMemory::save(Target target, capture::Writer& writer) {
  const Region& region = *target.first;
  const uint64_t size = region.range.size;
  if (!saved_.contains(&region) && saved_.size() == capture::most_buffers) {
    has_too_many_ = true;
    return;
  }
  Saved& saved = saved_[&region];
  if (saved.buffer == nullptr)
    saved.buffer =
        &manifest_.buffers.emplace_back(capture::Buffer{region.range.start, region.is_pinned, {size}});
  const bool is_whole = size <= std::min(largest_whole, room_);
  const uint64_t first = is_whole ? 0 : target.second * largest_piece;
  for (uint64_t at = first; at < (is_whole ? size : std::min(size, first + window)); at += largest_piece) {
    const Range part{at, std::min(largest_piece, size - at)};
    if (part.size > room_ || !saved.pieces.insert(at).second) continue;
    room_ -= part.size;
    writer.add(
        saved.buffer->data, part, [&](std::span<char> into) { read(region, region.range.start + at, into); },
        [this](std::string_view bytes) { scan(bytes); });
  }
}

void ReachableMemory::save(capture::Writer& writer) {
  for (;;) {
    writer.wait();
    const std::vector<Target> due = std::exchange(due_, {});
    if (due.empty()) return;
    for (const Target& each : due) save(each, writer);
  }
}

void ReachableMemory::finish() {
  std::set<uint64_t> starts;
  uint64_t missing = 0;
  for (const capture::Buffer& buffer : manifest_.buffers) {
    if (!buffer.is_pinned) starts.insert(buffer.address);
    missing += buffer.data.bytes;
    for (const capture::Piece& each : buffer.data.pieces) missing -= each.bytes;
  }
  const auto has_buffer = [&](Range range) {
    return starts.lower_bound(range.start) != starts.lower_bound(range.end());
  };
  for (const Range each : driver::reservation::all()) {
    if (has_buffer(each)) manifest_.reserved.push_back(each);
  }
  for (const std::vector<Mapping>& stretch : usable_stretches(true)) {
    if (!has_buffer(span_of(stretch))) continue;
    for (const Mapping& each : stretch) {
      if (&each == &stretch.front() || manifest_.mapped.back().is_read_only != is_read_only(each))
        manifest_.mapped.push_back({{each.range.start, 0}, is_read_only(each)});
      manifest_.mapped.back().range.size += each.range.size;
    }
  }
  if (missing != 0)
    manifest_.left_out.push_back(report::in_units(missing) +
                                 " of large buffers, which a replay has as zeros");
  if (has_too_many_)
    manifest_.left_out.push_back("the buffers past the first " + report::with_commas(capture::most_buffers));
}

}  // namespace unstick::diagnose
