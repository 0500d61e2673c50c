#include "recovery/ledger.hpp"

#include <algorithm>

#include "launch/progress.hpp"
#include "recovery/census.hpp"
#include "recovery/waiter.hpp"
#include "support/function_ref.hpp"
#include "support/immortal.hpp"

namespace unstick::recovery::ledger {
namespace {

using launch::Custody;
using state::Loss;
using state::Marks;
using state::Tick;
using state::Timeline;
using Losses = std::vector<std::shared_ptr<Loss>>;

struct Lock : std::mutex {};

/// When anything was last lost or dropped. A thread told since then is owed nothing at all.
state::Watermark latest_loss;
std::atomic<uint64_t> mishap_count = 0;

void for_each(Cover covered, FunctionRef<void(Marks&)> visit) {
  if (covered.own != nullptr) visit(*covered.own);
  if (covered.implied != nullptr) visit(*covered.implied);
}

/// A stream's marks are repeated in its context's, so that a wait on those need not visit every stream.
void for_each_holder(Timeline& stream, FunctionRef<void(Marks&)> visit) {
  visit(stream.marks);
  visit(stream.schedule.all);
  if (stream.order != Timeline::Order::independent) visit(stream.schedule.ordered);
}

bool any_open(Cover covered) {
  return (covered.own != nullptr && covered.own->any_open) ||
         (covered.implied != nullptr && covered.implied->any_open);
}

void add_debt(Marks& marks, Tick lost, Tick settled, CUresult error) {
  if (lost == 0) return;
  const bool is_news = lost > marks.lost.get() || settled > marks.settled.get();
  if (lost > marks.lost.get()) marks.error = error;
  marks.settled.raise(settled);
  marks.lost.raise(lost);
  if (is_news) ++marks.additions;
}

void add_open(Marks& marks, const std::shared_ptr<Loss>& loss) {
  if (std::find(marks.open.begin(), marks.open.end(), loss) != marks.open.end()) return;
  marks.open.push_back(loss);
  marks.any_open = true;
  ++marks.additions;
}

/// The losses still open; those settled since the last look become debts on the way. Needs the lock.
Losses open_losses(Cover covered) {
  Losses found;
  for_each(covered, [&](Marks& marks) {
    std::erase_if(marks.open, [&](const auto& loss) {
      if (loss->settled != 0)
        add_debt(marks, std::max(loss->lost, loss->dropped), loss->settled, loss->error);
      return loss->settled != 0;
    });
    marks.any_open = !marks.open.empty();
    found.insert(found.end(), marks.open.begin(), marks.open.end());
  });
  return found;
}

/// Needs the lock if `source` has open losses, which `open` then lists.
void inherit(Marks& heir, Cover source, const Losses& open) {
  for (const auto& loss : open) add_open(heir, loss);
  for_each(source,
           [&](const Marks& from) { add_debt(heir, from.lost.get(), from.settled.get(), from.error); });
}

void inherit(Timeline& heir, Cover source, const Losses& open) {
  for_each_holder(heir, [&](Marks& marks) { inherit(marks, source, open); });
}

/// The open losses, and the lock if there might be any.
struct Look {
  explicit Look(Cover covered, bool lock_anyway = false) {
    if (!lock_anyway && !any_open(covered)) return;
    lock = std::unique_lock<std::mutex>(immortal<Lock>());
    open = open_losses(covered);
  }

  const Loss* first_owed(const Waiter& waiter) const {
    const auto found =
        std::find_if(open.begin(), open.end(), [&](auto& each) { return waiter.is_owed(*each); });
    return found != open.end() ? found->get() : nullptr;
  }

  std::unique_lock<std::mutex> lock;
  Losses open;
};

CUresult owed(Waiter& waiter, Cover covered, const Losses& open) {
  CUresult error = waiter.owed_anyway();
  for_each(covered, [&](const Marks& marks) {
    if (waiter.is_owed(marks, covered.owed_to_all)) error = marks.error;
  });
  for (const auto& loss : open) {
    if (waiter.is_owed(*loss)) error = loss->error;
  }
  return error;
}

Loss& own_loss(Timeline& stream, CUresult error, Tick lost) {
  for (const auto& loss : open_losses({&stream.marks})) {
    if (loss->owner == &stream.marks) return *loss;
  }
  const auto made = std::make_shared<Loss>(Loss{.owner = &stream.marks, .error = error, .lost = lost});
  for_each_holder(stream, [&](Marks& marks) { add_open(marks, made); });
  return *made;
}

/// Needs the lock.
void clear_open(Marks& marks) {
  marks.open.clear();
  marks.any_open = false;
}

void clear_debt(Marks& marks) {
  marks.lost.clear();
  marks.settled.clear();
}

/// The streams whose lost work `stream`'s own was queued behind.
std::vector<std::shared_ptr<Timeline>> lost_sources(Timeline& stream) {
  std::vector<std::shared_ptr<Timeline>> sources;
  if (stream.order == Timeline::Order::legacy) {
    sources = stream.schedule.timelines();
    std::erase_if(sources, [&](const auto& other) {
      return other->order != Timeline::Order::blocking || !state::is_unfinished(*other) ||
             other->first_work.get() > stream.last_work.get();
    });
  }
  for (const Timeline::Dependency& each : stream.dependencies) {
    const auto source = each.on.lock();
    if (source && each.stamp >= state::finished_before(stream) &&
        each.begun > state::finished_before(*source))
      sources.push_back(source);
  }
  return sources;
}

/// So that a failed wait on a stream settles the streams that it was waiting for, at any remove.
void link_losses(const std::vector<std::shared_ptr<Timeline>>& lost) {
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& stream : lost) {
      const size_t before = open_losses({&stream->marks}).size();
      for (const auto& source : lost_sources(*stream)) {
        const Cover from =
            source->order == Timeline::Order::blocking ? cover_of(*source) : Cover{&source->marks};
        inherit(*stream, from, open_losses(from));
      }
      grew |= stream->marks.open.size() > before;
    }
  }
}

void lose_alone(state::Milestone& event, CUresult error, Tick now) {
  event.lost = true;
  add_open(event.marks, std::make_shared<Loss>(Loss{.owner = &event.marks, .error = error, .lost = now}));
}

void mark_event(state::Milestone& event, CUresult error, Tick now) {
  const auto& [stream, begun, ended] = event.position;
  // A stream that waited for this very record, and has finished, has confirmed the tick that it began at.
  const Tick finished = stream ? state::finished_before(*stream) : 0;
  const bool is_finished = !event.pending || (stream && (ended < finished || begun == finished));
  event.pending = false;
  if (is_finished && !event.recorded_unseen) return;
  event.lost = true;
  // A stream that was destroyed long ago is no longer listed, and so has no loss of its own.
  if (!is_finished && stream && state::is_unfinished(*stream) && stream->marks.any_open) {
    inherit(event.marks, cover_of(*stream), open_losses(cover_of(*stream)));
  } else {
    lose_alone(event, error, now);
  }
}

}  // namespace

bool would_drop(Cover covered) {
  return Custody::current_loss() != CUDA_SUCCESS ||
         (any_open(covered) && Look(covered).first_owed(Waiter::self()) != nullptr);
}

void note_queued(Timeline& stream) {
  state::Schedule& schedule = stream.schedule;
  if (stream.order != Timeline::Order::legacy || schedule.ordered.additions == schedule.ordered_passed_on)
    return;
  const uint64_t additions = schedule.ordered.additions;
  const Look look(cover_of(stream), true);
  inherit(stream.marks, cover_of(stream), look.open);
  schedule.ordered_passed_on = additions;
}

bool drops(Timeline& stream) {
  if (Custody::current_loss() != CUDA_SUCCESS) return true;
  note_queued(stream);
  const Cover covered = cover_of(stream);
  if (!any_open(covered)) return false;
  Waiter& waiter = Waiter::self();
  if (waiter.told() >= latest_loss.get()) return false;

  const Look look(covered);
  const Loss* cause = look.first_owed(waiter);
  if (cause == nullptr) return false;
  inherit(stream, covered, look.open);
  Loss& loss = own_loss(stream, cause->error, cause->lost);
  loss.dropped = launch::tick();
  latest_loss.raise(loss.dropped);
  waiter.note_dropped(loss);
  if (Custody* custody = Custody::current()) custody->note_dropped(stream, loss.error);
  return true;
}

uint64_t mishaps() { return mishap_count; }

void note_lost(Timeline& stream, CUresult error) {
  ++mishap_count;
  if (Custody* custody = Custody::current()) return custody->note_loss(error);
  const std::lock_guard lock(immortal<Lock>());
  const Tick now = launch::tick();
  Loss& loss = own_loss(stream, error, now);
  loss.dropped = now;
  latest_loss.raise(now);
  Waiter::self().note_dropped(loss);
}

CUresult peek(Cover covered) {
  const CUresult own = Custody::current_loss();
  return own != CUDA_SUCCESS ? own : owed(Waiter::self(), covered, Look(covered).open);
}

CUresult collect(Cover covered) {
  if (const CUresult own = Custody::current_loss(); own != CUDA_SUCCESS) return own;
  Waiter& waiter = Waiter::self();
  waiter.note_waiting();
  if (waiter.told() >= latest_loss.get()) return CUDA_SUCCESS;

  const Look look(covered);
  const CUresult error = owed(waiter, covered, look.open);
  if (error == CUDA_SUCCESS) return error;

  const Tick now = launch::tick();
  if (!look.open.empty()) census::take(now);
  for (const auto& loss : look.open) loss->settled = now;
  waiter.note_told(now, error);
  return error;
}

void note_record(state::Milestone& event, Cover source) {
  // A custody's loss leaves no mark on the stream for the event to inherit.
  const bool is_lost_try = source.own != nullptr && Custody::current_loss() != CUDA_SUCCESS;
  if (latest_loss.get() == 0 && !is_lost_try) return;
  const Look look(source, event.marks.any_open || is_lost_try);
  if (look.lock) clear_open(event.marks);
  clear_debt(event.marks);
  event.lost = !look.open.empty();
  inherit(event.marks, source, look.open);
  if (!is_lost_try) return;
  const Tick now = launch::tick();
  latest_loss.raise(now);
  lose_alone(event, Custody::current_loss(), now);
}

void note_launch(state::Milestone& launches, Cover source) {
  if (latest_loss.get() == 0) return;
  const Look look(source);
  inherit(launches.marks, source, {});
  for (const auto& loss : look.open) {
    if (loss->dropped == 0 || Waiter::self().is_owed(*loss)) {
      add_open(launches.marks, loss);
      continue;
    }
    // Left open, it would drop another thread's work on the next stream, and so go round a ring for ever.
    const Tick latest = std::max(loss->lost, loss->dropped);
    add_debt(launches.marks, latest, latest, loss->error);
  }
}

void note_dependency(Timeline& waiter, Cover awaited) {
  if (latest_loss.get() == 0 || Custody::current_loss() != CUDA_SUCCESS) return;
  note_queued(waiter);
  const Look look(awaited);
  inherit(waiter, awaited, look.open);
}

void note_fault(const Work& work, CUresult error) {
  const std::lock_guard lock(immortal<Lock>());
  const Tick now = launch::tick();
  latest_loss.raise(now);
  ++mishap_count;

  Custody::note_fault(error);
  std::vector<std::shared_ptr<Timeline>> lost = work.streams;
  std::erase_if(lost,
                [](const auto& stream) { return !state::is_unfinished(*stream, stream->last_public.get()); });
  Tick oldest = now;
  for (const auto& stream : lost) {
    oldest = std::min(oldest, std::max(stream->first_work.get(), state::finished_before(*stream)));
    Loss& loss = own_loss(*stream, error, now);
    loss.error = error;
    loss.lost = now;
  }
  link_losses(lost);
  Waiter::note_fault(oldest, now, error);
  for (state::Milestone* event : work.events) mark_event(*event, error, now);

  // It is accounted for, and is not to be lost again by the next fault.
  const Tick end = launch::tick();
  for (const auto& stream : work.streams) {
    stream->met_fault.clear();
    stream->schedule.all_finished.raise(end);
  }
}

void forgive(state::Schedule& context) {
  const std::lock_guard lock(immortal<Lock>());
  if (context.all.any_open || context.all.lost.get() != 0) Waiter::self().note_reset();
  for (const auto& stream : context.timelines()) {
    stream->met_fault.clear();
    for_each_holder(*stream, [](Marks& marks) {
      clear_open(marks);
      clear_debt(marks);
    });
  }
  context.all_finished.raise(launch::tick());
}

}  // namespace unstick::recovery::ledger
