#include "launch/custody.hpp"

#include "support/immortal.hpp"

namespace unstick::launch {
namespace {

struct Custodies {
  std::mutex mutex;
  std::vector<Custody*> all;
};

}  // namespace

const Custody* Custody::innermost_lost() {
  const Custody* each = current_;
  while (each != nullptr && each->loss() == CUDA_SUCCESS) each = each->outer_;
  return each;
}

Custody::Custody() {
  auto& custodies = immortal<Custodies>();
  const std::lock_guard lock(custodies.mutex);
  custodies.all.push_back(this);
  current_ = this;
}

Custody::~Custody() {
  auto& custodies = immortal<Custodies>();
  const std::lock_guard lock(custodies.mutex);
  std::erase(custodies.all, this);
  current_ = outer_;
}

void Custody::note_work(state::Timeline& timeline, state::Tick stamp) {
  for (Queued& each : queued_) {
    if (each.timeline.get() != &timeline) continue;
    each.stamp = std::max(each.stamp, stamp);
    return;
  }
  queued_.push_back({timeline.shared_from_this(), stamp});
}

void Custody::note_dropped(state::Timeline& timeline, CUresult error) {
  note_work(timeline, ~state::Tick{0});
  // If its context ends first, there is no wait to be had.
  note_complaint({"cuLaunchKernel or the like", error, nullptr});
}

void Custody::note_loss(CUresult error, report::journal::Entry cause) {
  const std::lock_guard lock(immortal<Custodies>().mutex);
  if (loss_ != CUDA_SUCCESS) return;
  loss_ = error;
  cause_ = std::move(cause);
}

void Custody::note_complaint(Complaint complaint) {
  if (!complaint_) complaint_ = std::move(complaint);
}

std::vector<std::shared_ptr<state::Timeline>> Custody::unfinished() const {
  std::vector<std::shared_ptr<state::Timeline>> found;
  for (const auto& [timeline, stamp] : queued_) {
    if (state::is_unfinished(*timeline, stamp)) found.push_back(timeline);
  }
  return found;
}

report::journal::Entry Custody::cause() const {
  const std::lock_guard lock(immortal<Custodies>().mutex);
  return cause_;
}

void Custody::note_fault(CUresult error) {
  auto& custodies = immortal<Custodies>();
  const std::lock_guard lock(custodies.mutex);
  // An inner one's work may rest on the outer's, which is earlier in the list.
  for (Custody* each : custodies.all) {
    const bool is_within_loss = each->outer_ != nullptr && each->outer_->loss_ != CUDA_SUCCESS;
    if (each->loss_ == CUDA_SUCCESS && (is_within_loss || !each->unfinished().empty())) each->loss_ = error;
  }
}

void Custody::note_cause(const report::journal::Entry& event) {
  auto& custodies = immortal<Custodies>();
  const std::lock_guard lock(custodies.mutex);
  for (Custody* each : custodies.all) {
    if (each->loss_ != CUDA_SUCCESS && !each->cause_) each->cause_ = event;
  }
}

}  // namespace unstick::launch
