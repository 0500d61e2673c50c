#include "recovery/losses.hpp"

#include <unordered_map>

#include "lost_work/attempt_scope.hpp"
#include "lost_work/blocks.hpp"
#include "lost_work/collectives.hpp"
#include "lost_work/progress.hpp"
#include "lost_work/queuer.hpp"
#include "lost_work/written_values.hpp"
#include "objects/graphs/executable.hpp"
#include "recovery/host_work.hpp"

namespace unstick::recovery {
namespace {

using lost_work::Loss;
using lost_work::Queuer;
using objects::Tick;
using objects::Timeline;
using Order = Timeline::Order;

struct Dependency {
  Timeline* waiter;
  Tick begun;  ///< The source's work that is stamped before this is ahead of the waiter
  Tick since;  ///< from this stamp on.
};

/// For the order between the legacy stream and a blocking one.
Dependency implied_by(Timeline& waiter) {
  const Tick begun = std::max<Tick>(waiter.last_begun.get(), 1);
  return {&waiter, begun, begun - 1};
}

/// Which streams' unfinished work is behind which others'.
class Dependencies {
 public:
  explicit Dependencies(const std::vector<std::shared_ptr<Timeline>>& streams) {
    for (const auto& stream : streams) {
      if (!objects::is_unfinished(*stream)) continue;
      bool is_lost = objects::is_unfinished(*stream, stream->last_effect.get());
      for (const Timeline::Dependency& each : stream->dependencies) {
        const auto source = each.on.lock();
        if (!objects::is_unfinished(*stream, each.stamp)) continue;
        is_lost |= !source || (!source->is_listed && objects::is_unfinished(*source));
        if (source && each.begun > objects::finished_before(*source))
          waiters_[source.get()].push_back({stream.get(), each.begun, each.stamp});
      }
      if (Timeline& legacy = *stream->progress.legacy; stream->order == Order::blocking) {
        waiters_[&legacy].push_back(implied_by(*stream));
        if (objects::is_unfinished(legacy)) waiters_[stream.get()].push_back(implied_by(legacy));
      }
      if (is_lost) lost_.insert(stream.get());
    }
    for (std::vector<Timeline*> due(lost_.begin(), lost_.end()); !due.empty();) {
      Timeline* source = due.back();
      due.pop_back();
      for (const Dependency& each : waiters_[source]) {
        if (lost_.insert(each.waiter).second) due.push_back(each.waiter);
      }
    }
  }

  /// A stream that had only records and waits to do has lost nothing, unless they were behind lost work.
  const std::set<Timeline*>& lost() const { return lost_; }
  const std::vector<Dependency>& waiters_of(Timeline* source) { return waiters_[source]; }

 private:
  std::unordered_map<Timeline*, std::vector<Dependency>> waiters_;
  std::set<Timeline*> lost_;
};

/// An attempt scope answers for its own work.
bool needs_mark(const Timeline& stream) { return objects::is_unfinished(stream, stream.last_public.get()); }

Loss::OnStream unfinished_work(Timeline& stream) {
  const Tick first = objects::finished_before(stream);
  Tick last = std::max(first, stream.last_effect.get());
  for (const Timeline::Dependency& each : stream.dependencies) last = std::max(last, each.stamp);
  return {&stream.marks, first, last};
}

void add_if_lost(objects::EventProgress& event, const std::set<Timeline*>& lost, Loss& loss) {
  const auto& [stream, begun, ended, is_within] = event.position;
  // A stream that waited for this very record, and has finished, has confirmed the tick that it began at.
  const Tick finished = stream ? objects::finished_before(*stream) : 0;
  const bool is_finished =
      !std::exchange(event.pending, false) || (stream && (ended < finished || begun == finished));
  const bool is_behind_loss = !stream || lost.contains(stream.get()) || !stream->is_listed;
  if ((is_finished || !is_behind_loss) && !event.recorded_unseen) return;
  event.lost = true;
  // A graph may record its event anywhere in its work, so the event doesn't stand for the whole launch.
  const Tick before = is_within ? std::min(begun, stream->last_effect.get()) : begun;
  loss.events.push_back({&event.marks, {stream ? &stream->marks : nullptr, std::max<Tick>(before, 1) - 1}});
}

}  // namespace

Losses::Losses() {
  for (objects::Context* context : objects::Context::all_active()) {
    const auto timelines = context->progress.timelines();
    streams_.insert(streams_.end(), timelines.begin(), timelines.end());
  }
  for (const auto& [ticket, each] : host_work::waiting()) {
    // Whatever a wait has said, the host function has not run.
    Timeline& stream = *each.position.timeline;
    if (!objects::is_unfinished(stream, each.position.begun - 1) && stream.met_fault.get() == 0)
      stream.met_fault.raise(each.position.begun - 1);
    if (each.kind != driver::xla::Callback::not_xla) ++xla_operations_[&stream];
    if (each.kind == driver::xla::Callback::silent) silent_tickets_.insert(ticket);
  }
  lost_work::draw_conclusions(streams_);
}

void Losses::mark(CUresult error) const {
  lost_work::AttemptScope::record_fault(error);
  lost_work::written_values::record_fault();
  lost_work::collectives::record_fault();
  Dependencies dependencies(streams_);
  Loss loss;
  loss.is_held_open = lost_work::blocks::are_followed();
  std::unordered_map<Timeline*, size_t> places;
  for (Timeline* each : dependencies.lost()) {
    if (!needs_mark(*each)) continue;
    places[each] = loss.streams.size();
    loss.streams.push_back(unfinished_work(*each));
    for (const auto& [waiter, begun, since] : dependencies.waiters_of(each)) {
      if (needs_mark(*waiter))
        loss.dependencies.push_back({{&waiter->marks, since}, {&each->marks, begun - 1}});
    }
  }
  for (const auto& event : objects::registry<objects::Event>().all())
    add_if_lost(event->progress, dependencies.lost(), loss);
  for (const auto& graph : objects::registry<objects::Executable>().all())
    add_if_lost(graph->last_launch, dependencies.lost(), loss);

  // XLA ends each operation with a host function, whose failure puts the error in the results.
  const driver::LoadedCode code;
  const auto is_delivered = [&](const Queuer& queuer) {
    const driver::LoadedObject* object = code.at(reinterpret_cast<uint64_t>(queuer.ended_with.function));
    return object != nullptr && driver::xla::is_plugin(*object) &&
           !silent_tickets_.contains(queuer.ended_with.ticket);
  };
  Queuer::with_all([&](const std::set<Queuer*>& queuers) {
    for (Queuer* queuer : queuers) {
      for (Timeline* each : queuer->unfinished()) {
        const auto place = places.find(each);
        if (place == places.end() || queuer->as_owner() == nullptr) continue;
        Loss::OnStream& lost = loss.streams[place->second];
        if (is_delivered(*queuer)) {
          lost.is_delivered = true;
          const auto operations = xla_operations_.find(each);
          const bool is_full =
              operations != xla_operations_.end() && operations->second >= driver::xla::most_in_flight;
          (is_full ? loss.held_up : loss.paused).push_back(queuer->as_owner());
        } else {
          lost.owners.push_back(queuer->as_owner());
        }
      }
    }
    lost_work::tracker().mark_lost(loss, error);
  });

  // The lost work is accounted for, and is not to be lost again by the next fault.
  const Tick end = lost_work::tick();
  for (const auto& stream : streams_) {
    stream->met_fault.clear();
    stream->progress.all_finished.raise(end);
  }
}

}  // namespace unstick::recovery
