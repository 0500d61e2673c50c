#include "queue.hpp"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <utility>

#include "footprint.hpp"
#include "support/immortal.hpp"

namespace unstick::sim {
namespace {

using Clock = std::chrono::steady_clock;

struct Item {
  Work work;
  const Context* context;
};

struct Running : Item {
  Clock::time_point until;
  std::optional<Counted<board::Live::running_kernel>> counted = {};
};

struct Queue {
  std::deque<Item> waiting;
  std::optional<Running> running;
  Position done = 0;
  Position due = 0;
  std::chrono::nanoseconds clock_at_end{};
  CUresult sticky = CUDA_SUCCESS;

  /// To whoever watches the GPU's progress by the clock, work that is put off looks hung.
  bool is_watched = std::getenv("UNSTICK_DEADLINE") != nullptr;
};

Queue& queue() { return immortal<Queue>(); }

/// Never blocks.
void advance(Position position) {
  Queue& it = queue();
  it.due = std::max(it.due, position);
  while (!it.running && it.done < it.due && !it.waiting.empty()) {
    const Item item = std::move(it.waiting.front());
    it.waiting.pop_front();
    if (item.work.is_host_code || item.work.lasts.count() != 0) {
      it.running = Running{item, Clock::now() + item.work.lasts};
      if (!item.work.is_host_code) it.running->counted.emplace();
      wake_own_thread();
    } else {
      ++it.done;
      run_now(item.work);
    }
  }
}

void run_through(Position position) {
  advance(position);
  block_until([&] { return queue().done >= position || queue().sticky != CUDA_SUCCESS; });
}

}  // namespace

Position enqueue(Stream& stream, Work work) {
  refuse_capture(stream);
  // An earlier part of the same graph may have faulted.
  if (queue().sticky != CUDA_SUCCESS) return stream.last;
  const size_t lag = queue().is_watched || work.lasts.count() != 0 ? 0 : board::lag();
  queue().clock_at_end += work.lasts + std::chrono::microseconds(1);
  queue().waiting.push_back({std::move(work), stream.context});
  const Position position = queue_end();
  stream.last = stream.context->last = position;
  if ((stream.flags & CU_STREAM_NON_BLOCKING) == 0) stream.context->last_blocking = position;
  if (position > lag) advance(position - lag);
  return position;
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

void wait_for(Position position) {
  run_through(position);
  require_health();
}

void poll(Position position) {
  if (queue().done < position) advance(queue().done + 1);
  require_health();
  require(queue().done >= position, CUDA_ERROR_NOT_READY);
}

Position queue_end() { return queue().done + (queue().running ? 1 : 0) + queue().waiting.size(); }

std::chrono::nanoseconds clock_at_end() { return queue().clock_at_end; }

void end_work_of(const Context& context) {
  run_through(context.last);
  std::optional<Running>& running = queue().running;
  const auto is_its_own = [&] { return running && running->context == &context; };
  block_until([&] { return !is_its_own() || !running->work.is_host_code; });
  if (is_its_own()) running.reset();
}

std::optional<std::chrono::nanoseconds> finish_ripe_work() {
  for (std::optional<Running>& running = queue().running; running;) {
    if (const auto left = running->until - Clock::now(); left.count() > 0) return left;
    if (running->work.is_host_code) {
      unlocked(running->work.run);
    } else {
      run_now(running->work);
    }
    running.reset();
    ++queue().done;
    advance(queue().due);
    note_change();
  }
  return std::nullopt;
}

void raise_fault(CUresult error) {
  if (queue().sticky != CUDA_SUCCESS) return;
  queue().sticky = error;
  for (const Item& item : std::exchange(queue().waiting, {})) item.work.discarded(error);
  note_change();
}

void require_health() { require(queue().sticky == CUDA_SUCCESS, queue().sticky); }

}  // namespace unstick::sim
