#include "queue.hpp"

#include <deque>
#include <utility>

#include "support/immortal.hpp"

namespace unstick::sim {
namespace {

struct Queue {
  std::deque<Work> waiting;
  Position done = 0;
  CUresult sticky = CUDA_SUCCESS;
};

Queue& queue() { return immortal<Queue>(); }

}  // namespace

Position enqueue(Stream& stream, Work work) {
  refuse_capture(stream);
  // An earlier part of the same graph may have faulted.
  if (queue().sticky != CUDA_SUCCESS) return stream.last;
  queue().waiting.push_back(std::move(work));
  const Position position = queue_end();
  stream.last = stream.context->last = position;
  if ((stream.flags & CU_STREAM_NON_BLOCKING) == 0) stream.context->last_blocking = position;
  if (const size_t lag = board::lag(); position > lag) run_through(position - lag);
  return position;
}

void run_through(Position position) {
  while (queue().done < position && !queue().waiting.empty()) {
    const Work work = std::move(queue().waiting.front());
    queue().waiting.pop_front();
    ++queue().done;
    try {
      work.run();
    } catch (const Error& fault) {
      raise_fault(fault.code);
    }
  }
}

void wait_for(Position position) {
  run_through(position);
  require_health();
}

void poll(Position position) {
  if (queue().done < position) wait_for(queue().done + 1);
  require(queue().done >= position, CUDA_ERROR_NOT_READY);
}

Position queue_end() { return queue().done + queue().waiting.size(); }

void raise_fault(CUresult error) {
  if (queue().sticky != CUDA_SUCCESS) return;
  queue().sticky = error;
  for (const Work& work : std::exchange(queue().waiting, {})) work.discarded(error);
}

void require_health() { require(queue().sticky == CUDA_SUCCESS, queue().sticky); }

}  // namespace unstick::sim
