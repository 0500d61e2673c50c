#include "objects/graphs/graph_blockers.hpp"

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct BlockerCounts {
  Mutex<LockKind::graph_blockers> mutex;
  std::map<std::string, size_t> by_name;
};

}  // namespace

RecoveryBlockers GraphBlockers::all() {
  auto& counts = immortal<BlockerCounts>();
  const std::lock_guard lock(counts.mutex);
  RecoveryBlockers found;
  for (const auto& [what, count] : counts.by_name) found.push_back({what});
  return found;
}

void GraphBlockers::add(const std::string& what) {
  if (counted_.contains(what)) return;
  auto& counts = immortal<BlockerCounts>();
  std::unique_lock lock(counts.mutex);
  ++counts.by_name[what];
  lock.unlock();
  counted_[what] = {&counts, [what](BlockerCounts* all) {
                      const std::lock_guard again(all->mutex);
                      if (--all->by_name[what] == 0) all->by_name.erase(what);
                    }};
}

std::vector<std::string> GraphBlockers::list() const {
  std::vector<std::string> names;
  for (const auto& [what, count] : counted_) names.push_back(what);
  return names;
}

}  // namespace unstick::objects
