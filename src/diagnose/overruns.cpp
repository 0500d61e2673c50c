#include "diagnose/overruns.hpp"

#include <algorithm>

#include "report/event.hpp"

namespace unstick::diagnose {
namespace {

using driver::fault_record::Access;
using Group = std::vector<const Stretch*>;

/// The blocks that run at once cover no more than this, when a kernel reads its way off a buffer.
constexpr uint64_t running_distance = uint64_t{64} << 20;

/// No count that has merely overflowed or been mistaken leads further.
constexpr uint64_t longest_overrun = uint64_t{1} << 41;

const Stretch* stretch_at(std::span<const Stretch> stretches, uint64_t address) {
  const auto next = std::partition_point(stretches.begin(), stretches.end(),
                                         [&](const Stretch& each) { return each.range.start <= address; });
  // A pointer to just past the end of a buffer is a common argument.
  return next != stretches.begin() && address <= std::prev(next)->range.end() ? &*std::prev(next) : nullptr;
}

class Judge {
 public:
  Judge(std::span<const Stretch> stretches, const SuspectArguments& suspects)
      : stretches_(stretches), suspects_(suspects), given_(pointed_to(stretches, suspects)) {}

  void follow(const Access& access) {
    const Group near = near_to(access.address);
    const auto any_near = [&](auto is_so) { return std::any_of(near.begin(), near.end(), is_so); };
    const bool has_origin = any_near([&](const Stretch* each) { return given_.contains(each); });
    if (!has_origin && is_an_argument(access.address)) return;

    const bool is_close = any_near(
        [&](const Stretch* each) { return distance(each->range, access.address) <= running_distance; });
    const bool has_written =
        any_near([&](const Stretch* each) { return access.is_write || each->is_guard_broken; });
    if (has_written || (is_close && !has_origin)) add_if_shared(near);
    if (has_written || is_close) add_those_in_step(near, has_origin || !is_close);
    if (!has_origin || !is_close) return add_long_paths(access.address);
    // Stretches share their guards, and a kernel that only reads here has broken none.
    if (!access.is_write && !any_argument([&](Argument each) { return !each.is_const && is_in(near, each); }))
      return;
    for (const Stretch* each : near) explained_guards_.insert(each->guard);
  }

  /// With no address, an overrun of memory that has no guard leaves no sign at all. If it is not even known
  /// whether global memory faulted, the overrun may have jumped a guard too.
  void add_arguments(bool trusts_guards) {
    for (const Stretch& each : stretches_) {
      if ((each.guard == nullptr || !trusts_guards) && (given_.contains(&each) || !suspects_.are_complete))
        add_if_shared({&each});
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
      if (is_wanted(each)) found.push_back(&each);
    }
    return found;
  }

  /// The stretches that an access may have come from. If it is close to some, it came from no other. A fault
  /// inside a stretch is for want of permission there.
  Group near_to(uint64_t address) const {
    const auto within = [&](uint64_t most) {
      return where([&](const Stretch& each) {
        return !each.range.contains(address) && distance(each.range, address) <= std::min(most, each.reach);
      });
    };
    Group close = within(running_distance);
    return close.empty() ? within(UINT64_MAX) : close;
  }

  template <class Test>
  bool any_argument(Test is_so) const {
    return std::any_of(suspects_.of_launches.begin(), suspects_.of_launches.end(),
                       [&](const auto& each) { return std::any_of(each.begin(), each.end(), is_so); });
  }

  bool is_in(const Group& group, Argument argument) const {
    return std::find(group.begin(), group.end(), stretch_at(stretches_, argument.address)) != group.end();
  }

  /// Whether a launch was given the very page that faulted.
  bool is_an_argument(uint64_t page) const {
    return any_argument([&](Argument each) {
      return Range{page, report::Access::page_size}.contains(each.address);
    });
  }

  /// Whether an overrun in a stretch of one buffer began in that buffer, and not in one that has been freed.
  bool begins_in_only_buffer(const Stretch& stretch) const {
    const Range buffer = stretch.buffers.front();
    if (stretch.guard != nullptr && buffer.size > stretch.range.size / 2) return true;
    return suspects_.are_complete && given_.contains(&stretch) && !any_argument([&](Argument each) {
             return stretch.range.contains(each.address) && distance(buffer, each.address) != 0;
           });
  }

  /// The overrun's own buffer is the failed work's, and no damage.
  void add_if_shared(Group path) {
    std::erase_if(path, [](const Stretch* each) { return each->buffers.empty(); });
    const Stretch* only = path.size() == 1 ? path.front() : nullptr;
    if (only == nullptr || only->is_divided || only->buffers.size() > 1 || !begins_in_only_buffer(*only))
      at_risk_.insert(path.begin(), path.end());
  }

  /// A wrong length runs off all of a kernel's buffers, and the first to fault stops the others halfway. The
  /// kernel may have found the first in memory, and then any launch may be the one.
  void add_those_in_step(const Group& near, bool is_argument) {
    if (!suspects_.are_complete) {
      for (const Stretch& each : stretches_) add_if_shared({&each});
      return;
    }
    const auto is_near = [&](Argument each) { return !is_argument || is_in(near, each); };
    std::set<const Stretch*> written;
    for (const std::vector<Argument>& arguments : suspects_.of_launches) {
      if (std::none_of(arguments.begin(), arguments.end(), is_near)) continue;
      for (const Argument each : arguments) {
        if (!each.is_const) written.insert(stretch_at(stretches_, each.address));
      }
    }
    written.erase(nullptr);
    for (const Stretch* each : written) add_if_shared({each});
  }

  /// An overrun whose blocks lie far apart can jump a margin, and fault beside some other stretch.
  void add_long_paths(uint64_t address) {
    for (const Stretch* origin : given_) {
      if (!origin->is_guard_broken || distance(origin->range, address) > longest_overrun) continue;
      const uint64_t low = std::min(address, origin->range.start);
      const uint64_t high = std::max(address, origin->range.start);
      add_if_shared(
          where([&](const Stretch& each) { return each.range.end() > low && each.range.start <= high; }));
    }
  }

  const std::span<const Stretch> stretches_;
  const SuspectArguments& suspects_;
  const std::set<const Stretch*> given_;
  std::set<const void*> explained_guards_;
  std::set<const Stretch*> at_risk_;
};

}  // namespace

uint64_t distance(Range range, uint64_t address) {
  return address < range.start ? range.start - address : address - std::min(address, range.end());
}

std::set<const Stretch*> pointed_to(std::span<const Stretch> stretches, const SuspectArguments& suspects) {
  std::set<const Stretch*> found;
  for (const std::vector<Argument>& arguments : suspects.of_launches) {
    for (const Argument each : arguments) found.insert(stretch_at(stretches, each.address));
  }
  found.erase(nullptr);
  return found;
}

std::vector<Range> buffers_at_risk(std::span<const Stretch> stretches,
                                   const driver::fault_record::Record& record,
                                   const SuspectArguments& suspects) {
  Judge judge(stretches, suspects);
  for (const Access& each : record.accesses) judge.follow(each);
  if (record.accesses.empty()) judge.add_arguments(record.is_answered);
  judge.add_unexplained_guards();
  return judge.buffers();
}

}  // namespace unstick::diagnose
