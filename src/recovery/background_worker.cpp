#include "recovery/background_worker.hpp"

#include "driver/call_gate.hpp"
#include "objects/memory/device_memory.hpp"
#include "objects/memory/snapshot_memory.hpp"
#include "options/settings.hpp"
#include "recovery/faults.hpp"
#include "report/publish.hpp"

namespace unstick::recovery {
namespace {

constexpr std::chrono::milliseconds quiet_after_switch{500};
constexpr std::chrono::milliseconds memory_kept_for{100};
constexpr std::chrono::seconds longest_wait{10};
constexpr std::chrono::seconds between_looks{1};
constexpr size_t mappings_at_a_time = 64;

bool is_spare_asked_for() { return options::settings().spare.value_or(false); }

}  // namespace

void BackgroundWorker::refresh_spare() {
  const Lock lock(thread_.mutex);
  wake();
}

void BackgroundWorker::keep_spare_if_room() {
  if (options::settings().spare.has_value()) return;
  const std::vector<objects::Context*> contexts = objects::Context::all_active();
  const bool has_room = std::all_of(contexts.begin(), contexts.end(), [](objects::Context* each) {
    return has_plenty_of_room(each->driver_handle(), driver::current());
  });
  const Lock lock(thread_.mutex);
  wants_unasked_spare_ = has_room;
  wake();
}

bool BackgroundWorker::wants_spare() const { return wants_unasked_spare_.value_or(is_spare_asked_for()); }

bool BackgroundWorker::has_unwanted_spare() const {
  return job_ != Job::preparing && successor_ && successor_->has_started() && !wants_spare();
}

void BackgroundWorker::give_up_spare() { add(std::exchange(successor_, nullptr)->abandon()); }

void BackgroundWorker::mark_freed() {
  if (has_idle_memory_.exchange(true)) return;
  const Lock lock(thread_.mutex);
  trim_at_ = Clock::now() + memory_kept_for;
  thread_.changed.notify_all();
}

std::unique_ptr<Successor> BackgroundWorker::pause() {
  Lock lock(thread_.mutex);
  is_paused_ = true;
  quiet_until_ = {};
  thread_.changed.notify_all();
  // Each retired instance holds a context's worth of the GPU's memory.
  thread_.changed.wait_for(lock, longest_wait,
                           [&] { return thread_.is_exiting || (job_ != Job::preparing && unretired_ <= 1); });
  return job_ != Job::preparing ? std::move(successor_) : nullptr;
}

void BackgroundWorker::resume() {
  const Lock lock(thread_.mutex);
  is_paused_ = has_failed_ = false;
  quiet_until_ = Clock::now() + quiet_after_switch;
  look_at_ = Clock::now() + between_looks;
  wake();
}

void BackgroundWorker::retire(RetiredInstance retired) {
  const Lock lock(thread_.mutex);
  add(std::move(retired));
}

bool BackgroundWorker::release_memory() {
  Lock lock(thread_.mutex);
  const bool has_retired = unretired_ > 0;
  const bool has_spare = is_spare_asked_for();
  if (!has_retired && !has_spare) return false;
  if (has_retired) quiet_until_ = {};
  ++waiting_for_memory_;
  thread_.changed.notify_all();
  thread_.changed.wait_for(lock, longest_wait, [&] {
    return thread_.is_exiting || (unretired_ == 0 && (!has_spare || job_ != Job::preparing));
  });
  --waiting_for_memory_;
  thread_.changed.notify_all();
  return (job_ != Job::preparing && successor_ && successor_->memory().drop_stale()) || has_retired;
}

bool BackgroundWorker::make_room() {
  if (Lock lock(thread_.mutex); wants_unasked_spare_.has_value()) {
    wants_unasked_spare_ = false;
    thread_.changed.wait_for(lock, longest_wait,
                             [&] { return thread_.is_exiting || job_ != Job::preparing; });
    if (has_unwanted_spare()) give_up_spare();
  }
  return release_memory();
}

void BackgroundWorker::add(RetiredInstance retired) {
  retired_.push_back(std::move(retired));
  ++unretired_;
  wake();
}

void BackgroundWorker::wake() {
  may_warm_ = true;
  thread_.changed.notify_all();
  if (!thread_.was_tried()) thread_.start([this] { run(); });
}

void BackgroundWorker::run() {
  for (Lock lock(thread_.mutex); !thread_.is_exiting;) {
    const bool is_quiet = Clock::now() < quiet_until_;
    if (has_unwanted_spare()) {
      give_up_spare();
    } else if (Clock::now() >= trim_at_) {
      trim_at_ = Clock::time_point::max();
      look_at_spare(lock);
      trim(lock);
    } else if (!successor_ && !is_paused_ && !has_failed_) {
      prepare(lock, [&] { successor_ = std::make_unique<Successor>(); });
    } else if (!retired_.empty() && !is_quiet) {
      retire_one(lock);
    } else if (may_warm_ && successor_ && !is_paused_ && !is_quiet && !has_failed_ &&
               waiting_for_memory_ == 0 && wants_spare()) {
      warm(lock);
    } else if (Clock::now() >= look_at_) {
      look_at_ = Clock::now() + between_looks;
      work(lock, Job::other, [] { return force_unreported_assert(), true; });
    } else {
      // A copy, since the wait reads its time while the lock is released.
      const Clock::time_point until = std::min({is_quiet ? quiet_until_ : trim_at_, trim_at_, look_at_});
      thread_.changed.wait_until(lock, until);
    }
  }
}

bool BackgroundWorker::work(Lock& lock, Job job, FunctionRef<bool()> step) {
  job_ = job;
  lock.unlock();
  bool result = false;
  try {
    result = step();
  } catch (const std::exception& failure) {
    // The switch will try again, and is the one to say if the work can't be done.
    if (job == Job::preparing && is_spare_asked_for())
      report::say(std::string("no spare is ready: ") + failure.what());
  }
  lock.lock();
  job_ = Job::none;
  thread_.changed.notify_all();
  return result;
}

void BackgroundWorker::prepare(Lock& lock, FunctionRef<void()> step) {
  has_failed_ = !work(lock, Job::preparing, [&] { return step(), true; });
}

void BackgroundWorker::warm(Lock& lock) {
  may_warm_ = false;
  if (successor_->is_stale()) return give_up_spare();
  bool has_more = false;
  prepare(lock, [&] {
    successor_->make_contexts();
    has_more = successor_->load_more();
    if (!has_more && is_spare_asked_for())
      driver::run_if_gate_open([&] { has_more = successor_->memory().add_some(mappings_at_a_time); });
  });
  may_warm_ |= has_more;
  trim_at_ = std::min(trim_at_, Clock::now() + memory_kept_for);
}

void BackgroundWorker::look_at_spare(Lock& lock) {
  if (wants_spare()) trim_at_ = Clock::now() + memory_kept_for;
  if (is_spare_asked_for())
    may_warm_ |=
        std::exchange(mapping_changes_, objects::mappings::changes()) != objects::mappings::changes();
  if (!successor_ || !successor_->has_started() || is_paused_) return;
  if (has_failed_) return give_up_spare();
  const auto is_harmless = [&] { return !successor_->is_stale() && successor_->leaves_room(); };
  if (wants_unasked_spare_.value_or(false) && !work(lock, Job::preparing, is_harmless))
    wants_unasked_spare_ = false;
}

void BackgroundWorker::trim(Lock& lock) {
  if (!has_idle_memory_.exchange(false)) return;
  const auto trim_all = [] {
    bool is_done = false;
    driver::run_if_gate_open([&] {
      objects::device_memory::trim();
      is_done = objects::snapshot_memory::trim_if_due();
    });
    return is_done;
  };
  if (work(lock, Job::other, trim_all)) return;
  has_idle_memory_ = true;
  trim_at_ = Clock::now() + memory_kept_for;
}

void BackgroundWorker::retire_one(Lock& lock) {
  RetiredInstance next = std::move(retired_.front());
  retired_.pop_front();
  work(lock, Job::other, [&] { return std::exchange(next, {}).end(), true; });
  --unretired_;
}

std::unique_ptr<Successor> BackgroundWorker::take_successor() {
  std::unique_ptr<Successor> ready = pause();
  if (ready && !ready->can_take_over()) retire(std::exchange(ready, nullptr)->abandon());
  return ready ? std::move(ready) : std::make_unique<Successor>();
}

}  // namespace unstick::recovery
