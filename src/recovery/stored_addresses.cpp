#include "recovery/stored_addresses.hpp"

#include <algorithm>
#include <set>

#include "objects/code/constants.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/mappings.hpp"
#include "recovery/word_filter.hpp"
#include "support/bytes.hpp"

namespace unstick::recovery {
namespace {

/// Up to this much of a GPU's memory is copied out sooner than a kernel is compiled.
constexpr size_t quick_to_copy = size_t{32} << 20;
constexpr size_t largest_copy = size_t{1} << 20;

/// The pieces of a mapping from its first allocation to its last. `live` is in order of address.
Range part_in_use(Range mapped, const std::vector<objects::allocations::Allocation>& live) {
  if (!objects::allocations::locate(mapped.start).is_claimed) return mapped;
  const auto first = std::partition_point(live.begin(), live.end(),
                                          [&](const auto& each) { return each.range.end() <= mapped.start; });
  const auto past = std::partition_point(first, live.end(),
                                         [&](const auto& each) { return each.range.start < mapped.end(); });
  if (first == past) return {};
  const uint64_t start = std::max(mapped.start, first->range.start / filter_piece * filter_piece);
  return {start, std::min(mapped.end(), round_up(std::prev(past)->range.end(), filter_piece)) - start};
}

class Search {
 public:
  Search(std::vector<objects::StaleAddress> stale, FunctionRef<bool(uint64_t, uint64_t)> is_mended)
      : stale_(std::move(stale)), is_mended_(is_mended) {
    // The longer of two ranges that start together comes first, and so gives the name.
    std::sort(stale_.begin(), stale_.end(),
              [](const objects::StaleAddress& one, const objects::StaleAddress& other) {
                return std::pair(one.range.start, other.range.size) <
                       std::pair(other.range.start, one.range.size);
              });
    span_.start = stale_.front().range.start;
    for (const objects::StaleAddress& each : stale_)
      span_.size = std::max(span_.size, each.range.end() - span_.start);
  }

  void in_device(const std::vector<Range>& mapped, const driver::Instance& instance) {
    size_t total = 0;
    for (const Range each : mapped) total += each.size;
    std::optional<std::vector<Range>> likely;
    if (total > quick_to_copy) likely = pieces_with_word_in(span_, mapped, instance);
    std::string copy;
    for (const Range each : likely ? *likely : mapped) {
      for (uint64_t start = each.start; start < each.end(); start += copy.size()) {
        copy.resize(std::min(largest_copy, each.end() - start));
        DRIVER(cuMemcpyDtoH_v2).in(instance).or_throw(copy.data(), start, copy.size());
        in_bytes(copy, start);
      }
    }
  }

  void in_host(Range memory) {
    const uint64_t start = std::min(round_up(memory.start, sizeof(uint64_t)), memory.end());
    in_bytes({as_pointer<const char*>(start), memory.end() - start}, start);
  }

  /// `place` is where the program has these bytes. The program's threads may be writing pinned memory
  /// meanwhile.
  __attribute__((no_sanitize("thread", "address"))) void in_bytes(std::string_view bytes, uint64_t place) {
    const auto* words = reinterpret_cast<const uint64_t*>(bytes.data());
    const auto [lowest, span] = span_;
    for (size_t i = 0, count = bytes.size() / sizeof *words; i < count; ++i) {
      if (words[i] - lowest < span) [[unlikely]] {
        examine(place + i * sizeof *words, words[i]);
      }
    }
  }

  std::set<std::string> found;

 private:
  void examine(uint64_t place, uint64_t value) {
    const auto holds_it = [&](const objects::StaleAddress& each) { return each.range.contains(value); };
    const auto match = std::find_if(stale_.rbegin(), stale_.rend(), holds_it);
    if (match == stale_.rend() || is_mended_(place, value)) return;
    const objects::allocations::Place where = objects::allocations::locate(place);
    if (where.is_claimed && !where.allocation) return;
    const auto starts_there = [&](const objects::StaleAddress& each) {
      return each.range.start == match->range.start;
    };
    found.insert(std::find_if(stale_.begin(), stale_.end(), starts_there)->of);
  }

  std::vector<objects::StaleAddress> stale_;
  FunctionRef<bool(uint64_t, uint64_t)> is_mended_;
  Range span_;
};

}  // namespace

std::vector<objects::StaleAddress> stale_addresses() {
  std::vector<objects::StaleAddress> stale;
  for (const objects::Placement* each : objects::Code::all_placements()) each->list_stale(stale);
  objects::constants::list_stale(stale);
  return stale;
}

objects::RecoveryBlockers stored_addresses(std::vector<objects::StaleAddress> stale, const Reader& reader) {
  if (stale.empty()) return {};
  const std::vector<const objects::Placement*> placements = objects::Code::all_placements();
  const auto is_mended = [&](uint64_t place, uint64_t value) {
    return std::any_of(placements.begin(), placements.end(),
                       [&](const objects::Placement* each) { return each->mends(place, value); });
  };
  Search search(std::move(stale), is_mended);

  const std::vector<objects::allocations::Allocation> live = objects::allocations::all();
  std::map<CUdevice, std::vector<Range>> by_device;
  for (const objects::mappings::Mapping& each : objects::mappings::all()) {
    const auto can_read = [&](const CUmemAccessDesc& access) {
      return access.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
             reader.contexts.contains(access.location.id);
    };
    const auto access = std::find_if(each.access.begin(), each.access.end(), can_read);
    if (!each.physical || access == each.access.end()) continue;
    if (const Range used = part_in_use(each.range, live); used.size != 0)
      by_device[access->location.id].push_back(used);
  }
  for (const auto& [device, mapped] : by_device) {
    const driver::ScopedContext scope(reader.contexts.at(device), reader.instance);
    search.in_device(mapped, reader.instance);
  }
  for (const objects::allocations::Allocation& each : live) {
    if (!each.on_device) search.in_host(each.range);
  }
  for (const Range each : objects::host_memory::registered()) search.in_host(each);
  for (const auto& each : objects::constants::all()) search.in_bytes(each->mirrored(), 0);

  objects::RecoveryBlockers found;
  for (const std::string& each : search.found)
    found.push_back({"the address of " + each + ", which is stored in memory", true});
  return found;
}

}  // namespace unstick::recovery
