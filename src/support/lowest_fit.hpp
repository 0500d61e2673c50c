#pragma once

#include <array>
#include <bit>

#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

namespace unstick {

/// Unused ranges of addresses, joined where they touch, and searched for the lowest place that will do.
class LowestFit {
 public:
  /// `place_in` is offered ranges of at least `size` bytes, and names the lowest place in each that suits it.
  std::optional<uint64_t> find(size_t size, FunctionRef<std::optional<uint64_t>(Range)> place_in) const {
    std::optional<uint64_t> lowest;
    for (size_t width = std::bit_width(size); width < by_width_.size(); ++width) {
      for (const auto& [start, length] : by_width_[width]) {
        if (lowest && start > *lowest) break;
        if (length < size) continue;
        if (const std::optional<uint64_t> place = place_in({start, length})) lowest = place;
      }
    }
    return lowest;
  }

  bool contains(Range range) const {
    auto around = by_start_.upper_bound(range.start);
    return around != by_start_.begin() && (--around, range.end() <= around->first + around->second);
  }

  /// Only a range that `contains` accepts.
  void take(Range range) {
    const Range around = remove(std::prev(by_start_.upper_bound(range.start)));
    add({around.start, range.start - around.start});
    add({range.end(), around.end() - range.end()});
  }

  void give(Range range) {
    if (const auto after = by_start_.find(range.end()); after != by_start_.end())
      range.size += remove(after).size;
    auto before = by_start_.lower_bound(range.start);
    if (before != by_start_.begin() && (--before, before->first + before->second == range.start)) {
      const Range previous = remove(before);
      range = {previous.start, previous.size + range.size};
    }
    add(range);
  }

 private:
  using Sizes = std::map<uint64_t, size_t>;

  void add(Range range) {
    if (range.size == 0) return;
    by_start_.emplace(range.start, range.size);
    by_width_[std::bit_width(range.size)].emplace(range.start, range.size);
  }

  Range remove(Sizes::iterator entry) {
    const Range range{entry->first, entry->second};
    by_start_.erase(entry);
    by_width_[std::bit_width(range.size)].erase(range.start);
    return range;
  }

  Sizes by_start_;
  std::array<Sizes, 49> by_width_;  // By the bits in each size, so that a search skips the small ranges.
};

}  // namespace unstick
