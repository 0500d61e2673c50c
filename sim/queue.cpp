#include "queue.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "footprint.hpp"

namespace sim {
namespace {

using Clock = std::chrono::steady_clock;

/// The host can write a value with no call, so the copy's own thread looks this often.
constexpr std::chrono::milliseconds value_interval{1};

struct Item {
  Work work;
  const Context* context;
  bool blocks_legacy;
  bool is_needed = false;  ///< Then so is all that it is behind.
};

struct Running {
  Clock::time_point until;
  std::optional<Counted<board::Live::running_kernel>> counted = {};
};

struct Queue {
  std::map<Position, Item> unfinished;
  std::map<Position, Running> running;  ///< Each is in `unfinished` too.
  Position end = 0;
  Position due = 0;  ///< All work up to here runs as soon as it can.
  Position last_needed = 0;
  bool is_stalled = false;  ///< Work that should run is waiting for a value.
  std::chrono::nanoseconds clock_at_end{};
  CUresult sticky = CUDA_SUCCESS;
  unsigned seed = 0;
  std::mt19937 random;
};

Queue& queue() { return immortal<Queue>(); }

bool is_in_order() { return board::schedule_seed() == 0; }

size_t random_below(size_t limit) {
  if (const unsigned seed = board::schedule_seed(); std::exchange(queue().seed, seed) != seed)
    queue().random.seed(seed);
  return queue().random() % limit;
}

/// 0 if all of it is done.
Position first_unfinished(const Positions& work) {
  for (const Position each : work) {
    if (queue().unfinished.contains(each)) return each;
  }
  return 0;
}

Positions unfinished_since(Position position, FunctionRef<bool(const Item&)> is_wanted) {
  Positions found;
  for (auto each = queue().unfinished.lower_bound(position); each != queue().unfinished.end(); ++each) {
    if (is_wanted(each->second)) found.push_back(each->first);
  }
  return found;
}

/// 0 if nothing should start now.
Position choose_next() {
  Queue& it = queue();
  it.is_stalled = false;
  if (is_in_order() && !it.running.empty()) return 0;
  Positions wanted;
  Position other = 0;
  for (const auto& [position, item] : it.unfinished) {
    if (position > std::max(it.due, it.last_needed) && (!it.is_stalled || other != 0)) break;
    if (it.running.contains(position) || first_unfinished(item.work.after) != 0) continue;
    const bool is_wanted = item.is_needed || position <= it.due;
    if (item.work.can_start && !item.work.can_start()) {
      it.is_stalled = it.is_stalled || is_wanted;
    } else if (is_wanted) {
      if (is_in_order()) return position;
      wanted.push_back(position);
    } else if (other == 0) {
      other = position;
    }
  }
  if (!wanted.empty()) return wanted[random_below(wanted.size())];
  // Any other work may be what writes the value.
  return it.is_stalled ? other : 0;
}

/// Never blocks.
void advance() {
  Queue& it = queue();
  const bool was_stalled = it.is_stalled;
  while (const Position next = choose_next()) {
    if (const Work& work = it.unfinished.at(next).work; work.is_host_code || work.lasts.count() != 0) {
      Running& running = it.running[next] = {Clock::now() + work.lasts};
      if (!work.is_host_code) running.counted.emplace();
      wake_own_thread();
    } else {
      run_now(it.unfinished.extract(next).mapped().work);
      note_change();
    }
  }
  if (it.is_stalled && !was_stalled) wake_own_thread();
}

/// Starts this work, with whatever else the schedule adds.
void start(Positions work) {
  Queue& it = queue();
  if (is_in_order()) {
    for (const Position each : work) it.due = std::max(it.due, each);
    return advance();
  }
  for (const Position each : unfinished_since(0, [](const Item&) { return random_below(8) == 0; }))
    work.push_back(each);
  while (!work.empty()) {
    const auto found = it.unfinished.find(work.back());
    work.pop_back();
    if (found == it.unfinished.end() || std::exchange(found->second.is_needed, true)) continue;
    it.last_needed = std::max(it.last_needed, found->first);
    work.insert(work.end(), found->second.work.after.begin(), found->second.work.after.end());
  }
  advance();
}

void run_through(const Positions& work) {
  start(work);
  for (const Position each : work)
    block_until([&] { return !queue().unfinished.contains(each) || queue().sticky != CUDA_SUCCESS; });
}

}  // namespace

Position enqueue(Stream& stream, Work work) {
  refuse_capture(stream);
  Queue& it = queue();
  // An earlier part of the same graph may have faulted.
  if (it.sticky != CUDA_SUCCESS) return stream.last;
  const Context& context = *stream.context;
  const bool is_blocking = (stream.flags & CU_STREAM_NON_BLOCKING) == 0;
  for (const Position each : unfinished_work(stream)) work.after.push_back(each);
  if (is_blocking && context.legacy_stream != nullptr) work.after.push_back(context.legacy_stream->last);
  work.after.push_back(context.last_wait);

  const bool starts_now = work.lasts.count() != 0;
  it.clock_at_end += work.lasts + std::chrono::microseconds(1);
  const Position position = stream.last = ++it.end;
  it.unfinished.emplace(position, Item{std::move(work), &context, is_blocking});
  if (const size_t lag = board::lag(); position > lag) it.due = std::max(it.due, position - lag);
  if (starts_now) {
    start({position});
  } else {
    advance();
  }
  return position;
}

void enqueue_kernel(Stream& stream, Work work) {
  const Context& own = *stream.context;
  const auto is_its_own = [&](const auto& each) { return each.second.context == &own; };
  const auto shares_its_gpu = [&](const auto& each) { return each.second.context->device == own.device; };
  const auto& all = queue().unfinished;
  if (work.lasts.count() == 0 && std::none_of(all.begin(), all.end(), is_its_own) &&
      std::any_of(all.begin(), all.end(), shares_its_gpu)) {
    refuse_capture(stream);
    run_now(work);
  } else {
    enqueue(stream, std::move(work));
  }
}

void enqueue_host_code(Stream& stream, Work work) {
  work.is_host_code = true;
  enqueue(stream, std::move(work));
}

void run_now(const Work& work) {
  try {
    work.run();
  } catch (const Error& fault) {
    raise_fault(fault.code);
  }
}

void wait_for(const Positions& work) {
  run_through(work);
  require_health();
}

void poll(const Positions& work) {
  if (Position step = first_unfinished(work)) {
    if (is_in_order()) step = queue().unfinished.begin()->first;
    while (const Position earlier = first_unfinished(queue().unfinished.at(step).work.after)) step = earlier;
    start({step});
  }
  require_health();
  require(first_unfinished(work) == 0, CUDA_ERROR_NOT_READY);
}

Positions unfinished_work(const Stream& stream) {
  if (&stream != stream.context->legacy_stream) return {stream.last};
  return unfinished_since(
      stream.last, [&](const Item& item) { return item.context == stream.context && item.blocks_legacy; });
}

Positions unfinished_work(const Context& context) {
  return unfinished_since(0, [&](const Item& item) { return item.context == &context; });
}

Positions all_unfinished_work() {
  return unfinished_since(0, [](const Item&) { return true; });
}

std::chrono::nanoseconds clock_at_end() { return queue().clock_at_end; }

void end_work_of(const Context& context) {
  run_through(unfinished_work(context));
  const auto is_its_host_code = [&](const Item& item) {
    return item.context == &context && item.work.is_host_code;
  };
  block_until([&] { return unfinished_since(0, is_its_host_code).empty(); });
  for (const Position each : unfinished_work(context)) {
    queue().running.erase(each);
    queue().unfinished.erase(each);
  }
}

std::optional<std::chrono::nanoseconds> finish_ripe_work() {
  Queue& it = queue();
  for (advance(); !it.running.empty(); advance()) {
    const auto first = std::min_element(
        it.running.begin(), it.running.end(),
        [](const auto& one, const auto& other) { return one.second.until < other.second.until; });
    if (const std::chrono::nanoseconds left = first->second.until - Clock::now(); left.count() > 0)
      return it.is_stalled ? value_interval : left;
    if (const Work& work = it.unfinished.at(first->first).work; work.is_host_code) {
      unlocked(work.run);
    } else {
      run_now(work);
    }
    it.unfinished.erase(first->first);
    it.running.erase(first);
    note_change();
  }
  return it.is_stalled ? std::optional(value_interval) : std::nullopt;
}

void raise_fault(CUresult error) {
  Queue& it = queue();
  if (it.sticky != CUDA_SUCCESS) return;
  it.sticky = error;
  for (const Position each : all_unfinished_work()) {
    if (!it.running.contains(each)) it.unfinished.extract(each).mapped().work.discarded(error);
  }
  note_change();
}

void require_health() { require(queue().sticky == CUDA_SUCCESS, queue().sticky); }

}  // namespace sim
