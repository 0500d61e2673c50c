#include "lost_work/attempt_scope.hpp"

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::lost_work {
namespace {

struct AttemptScopes {
  Mutex<LockKind::attempt_scopes> mutex;
  std::vector<AttemptScope*> all;
};

}  // namespace

const AttemptScope* AttemptScope::innermost_lost() {
  const AttemptScope* each = current_;
  while (each != nullptr && each->loss() == CUDA_SUCCESS) each = each->outer_;
  return each;
}

AttemptScope::AttemptScope() {
  auto& scopes = immortal<AttemptScopes>();
  const std::lock_guard lock(scopes.mutex);
  scopes.all.push_back(this);
  current_ = this;
}

AttemptScope::~AttemptScope() {
  auto& scopes = immortal<AttemptScopes>();
  const std::lock_guard lock(scopes.mutex);
  std::erase(scopes.all, this);
  current_ = outer_;
}

void AttemptScope::record_work(objects::Timeline& timeline, objects::Tick stamp) {
  for (Queued& each : queued_) {
    if (each.timeline.get() != &timeline) continue;
    each.stamp = std::max(each.stamp, stamp);
    return;
  }
  queued_.push_back({timeline.shared_from_this(), stamp});
}

void AttemptScope::mark_dropped(objects::Timeline& timeline, CUresult error) {
  record_work(timeline, ~objects::Tick{0});
  // If the stream's context ends first, there is no wait to be had.
  record_call_error({"cuLaunchKernel or the like", error, nullptr});
}

void AttemptScope::record_loss(CUresult error, report::journal::Entry cause) {
  const std::lock_guard lock(immortal<AttemptScopes>().mutex);
  if (loss_ != CUDA_SUCCESS) return;
  loss_ = error;
  cause_ = std::move(cause);
}

void AttemptScope::record_call_error(CallError call_error) {
  if (!call_error_) call_error_ = std::move(call_error);
}

std::vector<std::shared_ptr<objects::Timeline>> AttemptScope::unfinished() const {
  std::vector<std::shared_ptr<objects::Timeline>> found;
  for (const auto& [timeline, stamp] : queued_) {
    if (objects::is_unfinished(*timeline, stamp)) found.push_back(timeline);
  }
  return found;
}

report::journal::Entry AttemptScope::cause() const {
  const std::lock_guard lock(immortal<AttemptScopes>().mutex);
  return cause_;
}

void AttemptScope::record_fault(CUresult error) {
  auto& scopes = immortal<AttemptScopes>();
  const std::lock_guard lock(scopes.mutex);
  // An inner scope's work may rest on the outer's, which is earlier in the list.
  for (AttemptScope* each : scopes.all) {
    const bool is_within_loss = each->outer_ != nullptr && each->outer_->loss_ != CUDA_SUCCESS;
    if (each->loss_ == CUDA_SUCCESS && (is_within_loss || !each->unfinished().empty())) each->loss_ = error;
  }
}

void AttemptScope::set_cause(const report::journal::Entry& event) {
  auto& scopes = immortal<AttemptScopes>();
  const std::lock_guard lock(scopes.mutex);
  for (AttemptScope* each : scopes.all) {
    if (each->loss_ != CUDA_SUCCESS && !each->cause_) each->cause_ = event;
  }
}

}  // namespace unstick::lost_work
