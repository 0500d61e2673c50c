#include "diagnose/overruns.hpp"

#include <algorithm>
#include <set>

namespace unstick::diagnose {
namespace {

using driver::fault_record::Access;
using Group = std::vector<const Stretch*>;

/// The blocks that run at once cover no more than this, when a kernel reads its way off a buffer.
constexpr uint64_t running_distance = uint64_t{64} << 20;

/// No count that has merely overflowed or been mistaken leads further.
constexpr uint64_t longest_overrun = uint64_t{1} << 41;

/// In a stretch this short, an overrun breaks the guard before a read that keeps step with it can fault.
constexpr size_t guard_width = size_t{2} << 20;

class Judge {
 public:
  Judge(std::span<const Stretch> stretches, std::span<const LaunchPointers> suspects)
      : stretches_(stretches), suspects_(suspects) {}

  void follow(const Access& access) {
    // A fault inside a stretch is for want of permission there.
    const Group near = where([&](const Stretch& each) {
      return !each.range.contains(access.address) && distance(each.range, access.address) <= each.reach;
    });
    if (is_bad_argument(access.address, near)) return;
    const auto any_near = [&](auto is_so) { return std::any_of(near.begin(), near.end(), is_so); };
    const bool has_run_off = any_near([&](const Stretch* each) {
      return access.is_write || distance(each->range, access.address) <= running_distance;
    });
    // With no guard, nothing tells a kernel that only reads from one that also writes what it has read.
    if (any_near([&](const Stretch* each) {
          return access.is_write || each->is_guard_broken || (has_run_off && each->guard == nullptr);
        }))
      add_if_shared(near);

    bool has_origin = suspects_.empty();
    for (const LaunchPointers& pointers : suspects_) {
      const auto origin = std::find_if(pointers.begin(), pointers.end(), [&](uint64_t each) {
        return std::find(near.begin(), near.end(), at(each)) != near.end();
      });
      if (origin == pointers.end()) continue;
      has_origin = true;
      if (has_run_off) add_those_in_step(pointers, *origin);
    }
    if (!has_origin) return add_long_paths(access.address);
    for (const Stretch* each : near) explained_guards_.insert(each->guard);
  }

  /// With no address, an overrun of memory that has no guard leaves no sign at all.
  void add_unguarded_arguments() {
    for (const Stretch* each : pointed_to()) {
      if (each->guard == nullptr) add_if_shared({each});
    }
  }

  void add_unexplained_guards() {
    for (const Stretch& each : stretches_) {
      if (each.is_guard_broken && !explained_guards_.contains(each.guard)) add_if_shared({&each});
    }
  }

  std::vector<Range> buffers() const {
    std::vector<Range> found;
    for (const Stretch* each : at_risk_)
      found.insert(found.end(), each->buffers.begin(), each->buffers.end());
    return found;
  }

 private:
  template <class Test>
  Group where(Test is_wanted) const {
    Group found;
    for (const Stretch& each : stretches_) {
      if (!each.buffers.empty() && is_wanted(each)) found.push_back(&each);
    }
    return found;
  }

  const Stretch* at(uint64_t address) const {
    const auto next = std::partition_point(stretches_.begin(), stretches_.end(),
                                           [&](const Stretch& each) { return each.range.start <= address; });
    // A pointer to just past the end of a buffer is a common argument.
    return next != stretches_.begin() && address <= std::prev(next)->range.end() ? &*std::prev(next)
                                                                                 : nullptr;
  }

  std::set<const Stretch*> pointed_to() const {
    std::set<const Stretch*> found;
    for (const LaunchPointers& pointers : suspects_) {
      for (const uint64_t each : pointers) found.insert(at(each));
    }
    found.erase(nullptr);
    return found;
  }

  /// Whether a launch was given the very page that faulted, and none was given a buffer near it.
  bool is_bad_argument(uint64_t page, const Group& near) const {
    constexpr size_t page_size = 4096;
    const auto is_in_page = [&](uint64_t pointer) { return Range{page, page_size}.contains(pointer); };
    const auto has_page = [&](const LaunchPointers& each) {
      return std::any_of(each.begin(), each.end(), is_in_page);
    };
    const std::set<const Stretch*> given = pointed_to();
    return std::any_of(suspects_.begin(), suspects_.end(), has_page) &&
           std::none_of(near.begin(), near.end(), [&](const Stretch* each) { return given.contains(each); });
  }

  /// The overrun's own buffer is the failed work's, and no damage.
  void add_if_shared(const Group& path) {
    size_t count = 0;
    for (const Stretch* each : path) count += each->buffers.size() * (each->is_divided ? 2 : 1);
    if (count > 1) at_risk_.insert(path.begin(), path.end());
  }

  /// A wrong length runs off all of a kernel's buffers, and the first to fault stops the others halfway.
  void add_those_in_step(const LaunchPointers& pointers, uint64_t origin) {
    for (const uint64_t pointer : pointers) {
      const Stretch* other = pointer != origin ? at(pointer) : nullptr;
      if (other != nullptr &&
          (other->guard == nullptr || other->is_guard_broken || other->range.size > guard_width))
        add_if_shared({other});
    }
  }

  /// An overrun whose blocks lie far apart can jump a margin, and fault beside some other stretch.
  void add_long_paths(uint64_t address) {
    for (const Stretch* origin : pointed_to()) {
      if (!origin->is_guard_broken || distance(origin->range, address) > longest_overrun) continue;
      const uint64_t low = std::min(address, origin->range.start);
      const uint64_t high = std::max(address, origin->range.start);
      add_if_shared(
          where([&](const Stretch& each) { return each.range.end() > low && each.range.start <= high; }));
    }
  }

  const std::span<const Stretch> stretches_;
  const std::span<const LaunchPointers> suspects_;
  std::set<const void*> explained_guards_;
  std::set<const Stretch*> at_risk_;
};

}  // namespace

uint64_t distance(Range range, uint64_t address) {
  return address < range.start ? range.start - address : address - std::min(address, range.end());
}

std::vector<Range> buffers_at_risk(std::span<const Stretch> stretches, std::span<const Access> accesses,
                                   std::span<const LaunchPointers> suspects) {
  Judge judge(stretches, suspects);
  for (const Access& each : accesses) judge.follow(each);
  if (accesses.empty()) judge.add_unguarded_arguments();
  judge.add_unexplained_guards();
  return judge.buffers();
}

}  // namespace unstick::diagnose
