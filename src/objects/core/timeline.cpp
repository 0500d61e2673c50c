#include "objects/core/timeline.hpp"

namespace unstick::objects {

std::shared_ptr<Timeline> ContextProgress::open(Timeline::Order order) {
  const std::lock_guard lock(mutex_);
  return open_.emplace_back(std::make_shared<Timeline>(*this, order));
}

void ContextProgress::close(const std::shared_ptr<Timeline>& timeline) {
  constexpr size_t most_closed = 64;
  const std::lock_guard lock(mutex_);
  std::erase(open_, timeline);
  if (is_unfinished(*timeline)) closed_.push_back(timeline);
  if (closed_.size() <= most_closed) return;
  if (const Timeline& oldest = *closed_.front(); is_unfinished(oldest)) {
    Timeline& heir = *forgotten_[oldest.order == Timeline::Order::blocking ? 0 : 1];
    heir.last_work.raise(oldest.last_work.get());
    heir.last_effect.raise(oldest.last_work.get());
    heir.last_public.raise(oldest.last_public.get());
    heir.unlogged.raise(oldest.last_work.get());
    heir.last_set_up.raise(oldest.last_set_up.get());
  }
  closed_.front()->is_listed = false;
  closed_.pop_front();
}

std::vector<std::shared_ptr<Timeline>> ContextProgress::timelines() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Timeline>> listed{legacy, forgotten_[0], forgotten_[1]};
  listed.insert(listed.end(), open_.begin(), open_.end());
  listed.insert(listed.end(), closed_.begin(), closed_.end());
  return listed;
}

bool ContextProgress::has_unfinished_work() {
  const auto all = timelines();
  return std::any_of(all.begin(), all.end(),
                     [](const auto& each) { return is_unfinished(*each, each->last_effect.get()); });
}

}  // namespace unstick::objects
