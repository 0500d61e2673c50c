#include "state/graph_obstacles.hpp"

#include <mutex>

#include "support/immortal.hpp"

namespace unstick::state {
namespace {

struct ObstacleCounts {
  std::mutex mutex;
  std::map<std::string, size_t> by_name;
};

}  // namespace

Obstacles GraphObstacles::all() {
  auto& counts = immortal<ObstacleCounts>();
  const std::lock_guard lock(counts.mutex);
  Obstacles found;
  for (const auto& [what, count] : counts.by_name) found.push_back({what});
  return found;
}

void GraphObstacles::add(const std::string& what) {
  if (counted_.contains(what)) return;
  auto& counts = immortal<ObstacleCounts>();
  std::unique_lock lock(counts.mutex);
  ++counts.by_name[what];
  lock.unlock();
  counted_[what] = {&counts, [what](ObstacleCounts* all) {
                      const std::lock_guard again(all->mutex);
                      if (--all->by_name[what] == 0) all->by_name.erase(what);
                    }};
}

std::vector<std::string> GraphObstacles::list() const {
  std::vector<std::string> names;
  for (const auto& [what, count] : counted_) names.push_back(what);
  return names;
}

}  // namespace unstick::state
