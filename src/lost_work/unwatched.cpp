#include "lost_work/unwatched.hpp"

#include "lost_work/blocks.hpp"
#include "objects/core/context.hpp"
#include "support/immortal.hpp"

namespace unstick::lost_work::unwatched {
namespace {

struct UnwatchedWork {
  std::atomic<bool> is_late = false;
  std::atomic<bool> has_graph = false;
  /// Of each stream, once the hooks are in place.
  std::atomic<const std::vector<Place>*> last_places = nullptr;
};

}  // namespace

void record_call() {
  auto& work = immortal<UnwatchedWork>();
  work.is_late = true;
  if (blocks::latest_work().fate == blocks::LatestWork::Fate::captured) work.has_graph = true;
}

void end() {
  auto& work = immortal<UnwatchedWork>();
  if (!work.is_late) return;
  record_call();
  auto places = std::make_unique<std::vector<Place>>();
  for (objects::Context* context : objects::Context::all_active()) {
    for (const auto& each : context->progress.timelines())
      places->push_back({each, {.stamp = each->last_effect.get()}});
  }
  work.last_places = places.release();
}

bool may_be_unfinished() {
  const auto& work = immortal<UnwatchedWork>();
  if (!work.is_late) return false;
  const std::vector<Place>* places = work.last_places;
  return work.has_graph || places == nullptr ||
         !std::all_of(places->begin(), places->end(), std::mem_fn(&Place::is_confirmed));
}

}  // namespace unstick::lost_work::unwatched
