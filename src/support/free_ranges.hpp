#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace unstick {

struct Range {
  uint64_t start = 0;
  size_t size = 0;

  uint64_t end() const { return start + size; }
  bool contains(uint64_t address) const { return address - start < size; }
};

/// The entry of a map by start address whose `range` holds `address`, or null.
template <class Map>
auto* entry_at(Map& by_start, uint64_t address) {
  auto next = by_start.upper_bound(address);
  return next != by_start.begin() && (--next)->second.range.contains(address) ? &next->second : nullptr;
}

/// Unused ranges of addresses, handed out by best fit.
class FreeRanges {
 public:
  std::optional<uint64_t> take(size_t size) {
    const auto best = by_size_.lower_bound({size, 0});
    if (best == by_size_.end()) return std::nullopt;
    const Range found{best->second, best->first};
    remove(found);
    if (found.size > size) add({found.start + size, found.size - size});
    return found.start;
  }

  bool take_exactly(Range wanted) {
    auto found = by_start_.upper_bound(wanted.start);
    if (found == by_start_.begin()) return false;
    --found;
    const Range around{found->first, found->second};
    if (wanted.end() > around.end()) return false;
    remove(around);
    if (around.start < wanted.start) add({around.start, wanted.start - around.start});
    if (wanted.end() < around.end()) add({wanted.end(), around.end() - wanted.end()});
    return true;
  }

  /// Joins `range` to its free neighbours inside `bounds`, and returns the whole.
  Range give(Range range, Range bounds) {
    if (const auto after = by_start_.find(range.end());
        after != by_start_.end() && range.end() < bounds.end()) {
      range.size += after->second;
      remove({after->first, after->second});
    }
    if (auto before = by_start_.lower_bound(range.start); before != by_start_.begin()) {
      --before;
      const Range previous{before->first, before->second};
      if (previous.end() == range.start && range.start > bounds.start) {
        range = {previous.start, previous.size + range.size};
        remove(previous);
      }
    }
    add(range);
    return range;
  }

  /// Only a range that `give` has just returned.
  void remove(Range range) {
    by_start_.erase(range.start);
    by_size_.erase({range.size, range.start});
  }

 private:
  void add(Range range) {
    by_start_.emplace(range.start, range.size);
    by_size_.emplace(range.size, range.start);
  }

  std::map<uint64_t, size_t> by_start_;
  std::set<std::pair<size_t, uint64_t>> by_size_;
};

}  // namespace unstick
