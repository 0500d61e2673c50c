#include "diagnose/markers.hpp"

#include "objects/memory/marker_words.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose::markers {
namespace {

class Markers {
 public:
  void add(const std::shared_ptr<objects::LaunchLog>& log) {
    const std::lock_guard lock(mutex_);
    if (logs_.size() >= next_sweep_) forget_ended();
    logs_.insert(log);
  }

  std::vector<std::shared_ptr<objects::LaunchLog>> logs() {
    const std::lock_guard lock(mutex_);
    return {logs_.begin(), logs_.end()};
  }

 private:
  /// Lets go of the streams that are gone, and will write no more.
  void forget_ended() {
    std::erase_if(logs_, [](const std::shared_ptr<objects::LaunchLog>& log) {
      if (log.use_count() > 1) return false;
      const std::lock_guard lock(log->mutex);
      return !is_current(log->marker) || has_come_to(log->marker, log->last_mark);
    });
    next_sweep_ = 2 * logs_.size() + 64;
  }

  Mutex<LockKind::markers> mutex_;
  std::set<std::shared_ptr<objects::LaunchLog>> logs_;
  size_t next_sweep_ = 0;
};

}  // namespace

CUresult write_mark(objects::LaunchLog& log, CUstream driver_side) {
  const uint32_t mark = log.last_mark + 1;
  log.claimed_mark = mark;
  const CUresult result =
      DRIVER(cuStreamWriteValue32_v2)(driver_side, address_of(log.marker.word.get()), mark, 0);
  if (result == CUDA_SUCCESS) log.last_mark = mark;
  return result;
}

void renew(objects::Stream& stream) {
  const std::shared_ptr<objects::LaunchLog>& log = stream.timeline()->log;
  objects::Context& context = stream.context();
  const unsigned multiprocessors =
      driver::attribute_of(context.device(), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const bool is_pinned = log->marker.word && log->marker.lifetime == context.lifetime();
  objects::marker_words::Word word = is_pinned ? log->marker.word : objects::marker_words::take(context);
  immortal<Markers>().add(log);
  const std::lock_guard lock(log->mutex);
  *word = log->last_mark.load();
  log->traced.clear();
  log->marker = {std::move(word),      &context,          context.lifetime(),
                 driver::generation(), stream.priority(), multiprocessors};
}

std::vector<std::shared_ptr<objects::LaunchLog>> all_logs() { return immortal<Markers>().logs(); }

}  // namespace unstick::diagnose::markers
