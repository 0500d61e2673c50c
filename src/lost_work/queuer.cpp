#include "lost_work/queuer.hpp"

#include <set>

#include "driver/pytorch.hpp"
#include "support/mutex.hpp"

namespace unstick::lost_work {
namespace {

struct Queuers {
  Mutex<LockKind::queuers> mutex;
  std::set<Queuer*> all;
};

}  // namespace

Queuer::Queuer() {
  marks.is_delegate = driver::pytorch::is_autograd_thread() || driver::pytorch::is_gloo_thread();
  tracker().add(marks);
  auto& queuers = immortal<Queuers>();
  const std::lock_guard lock(queuers.mutex);
  queuers.all.insert(this);
}

Queuer::~Queuer() {
  auto& queuers = immortal<Queuers>();
  const std::lock_guard lock(queuers.mutex);
  queuers.all.erase(this);
  tracker().remove(marks);
}

void Queuer::turn_to(objects::Timeline& timeline) {
  if (by_stream_.size() >= next_sweep_) {
    std::erase_if(by_stream_, [](const auto& each) {
      return each.second.timeline.use_count() == 1 ||
             !objects::is_unfinished(*each.second.timeline, each.second.stamp);
    });
    next_sweep_ = 2 * by_stream_.size() + 64;
  }
  latest_ = &by_stream_[&timeline];
  if (!latest_->timeline) latest_->timeline = timeline.shared_from_this();
}

void Queuer::with_all(FunctionRef<void(const std::set<Queuer*>&)> use) {
  auto& queuers = immortal<Queuers>();
  const std::lock_guard lock(queuers.mutex);
  use(queuers.all);
}

std::vector<objects::Timeline*> Queuer::unfinished() const {
  std::vector<objects::Timeline*> found;
  for (const auto& [key, each] : by_stream_) {
    if (objects::is_unfinished(*each.timeline, each.stamp)) found.push_back(each.timeline.get());
  }
  return found;
}

std::vector<std::shared_ptr<objects::Timeline>> Queuer::streams() const {
  std::vector<std::shared_ptr<objects::Timeline>> found;
  for (const auto& [key, each] : by_stream_) found.push_back(each.timeline);
  return found;
}

}  // namespace unstick::lost_work
