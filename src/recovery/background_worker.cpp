#include "recovery/background_worker.hpp"

#include "driver/call_gate.hpp"
#include "driver/free_pages.hpp"
#include "objects/code/variable_memory.hpp"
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
/// For the next instance to reuse.
constexpr std::chrono::seconds pages_kept_for{2};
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

void BackgroundWorker::forgo_spare() {
  const Lock lock(thread_.mutex);
  wants_unasked_spare_ = false;
  thread_.changed.notify_all();
}

bool BackgroundWorker::wants_spare() const {
  return !has_spare_failed_ && (wants_unasked_spare_ || is_spare_asked_for());
}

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
  if (job_ == Job::preparing) return nullptr;
  has_spare_ = false;
  return std::move(successor_);
}

void BackgroundWorker::resume() {
  const Lock lock(thread_.mutex);
  is_paused_ = has_load_failed_ = has_spare_failed_ = false;
  quiet_until_ = Clock::now() + quiet_after_switch;
  look_at_ = Clock::now() + between_looks;
  wake();
}

void BackgroundWorker::retire(RetiredInstance retired) {
  const Lock lock(thread_.mutex);
  retired_.push_back(std::move(retired));
  ++unretired_;
  wake();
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

bool BackgroundWorker::end_unasked_spare() {
  Lock lock(thread_.mutex);
  wants_unasked_spare_ = false;
  if (!has_spare_ || is_spare_asked_for()) return false;
  thread_.changed.notify_all();
  thread_.changed.wait_for(lock, longest_wait, [&] { return thread_.is_exiting || !has_spare_; });
  return !has_spare_;
}

bool BackgroundWorker::make_room() {
  const bool had_spare = end_unasked_spare();
  return release_memory() || had_spare;
}

void BackgroundWorker::wake() {
  may_warm_ = true;
  thread_.changed.notify_all();
  if (!thread_.was_tried()) thread_.start([this] { run(); });
}

void BackgroundWorker::run() {
  for (Lock lock(thread_.mutex); !thread_.is_exiting;) {
    const bool is_quiet = Clock::now() < quiet_until_;
    if (has_spare_ && !wants_spare()) {
      give_up_spare(lock);
    } else if (Clock::now() >= trim_at_) {
      trim_at_ = Clock::time_point::max();
      look_at_spare(lock);
      trim(lock);
    } else if (!successor_ && !is_paused_ && !has_load_failed_) {
      load(lock);
    } else if (!to_unload_.empty()) {
      end_first(lock, to_unload_);
    } else if (!retired_.empty() && !is_quiet) {
      end_first(lock, retired_);
      --unretired_;
    } else if (may_warm_ && successor_ && !is_paused_ && !is_quiet && waiting_for_memory_ == 0 &&
               wants_spare()) {
      warm(lock);
    } else if (Clock::now() >= give_back_pages_at_) {
      give_back_pages_at_ = Clock::time_point::max();
      work(lock, Job::other, [] { return driver::free_pages::give_back(), true; });
    } else if (Clock::now() >= look_at_) {
      look_at_ = Clock::now() + between_looks;
      work(lock, Job::other, [] { return force_unreported_assert(), true; });
    } else {
      // A copy, since the wait reads its time while the lock is released.
      const Clock::time_point until =
          std::min({is_quiet ? quiet_until_ : trim_at_, trim_at_, look_at_, give_back_pages_at_});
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

void BackgroundWorker::load(Lock& lock) {
  has_load_failed_ =
      !work(lock, Job::preparing, [&] { return successor_ = std::make_unique<Successor>(), true; });
}

void BackgroundWorker::warm(Lock& lock) {
  may_warm_ = false;
  if (successor_->is_stale()) return give_up_spare(lock);
  has_spare_ = true;
  bool has_more = false;
  has_spare_failed_ = !work(lock, Job::preparing, [&] {
    successor_->update_contexts();
    successor_->make_contexts();
    has_more = successor_->load_more();
    if (!has_more && is_spare_asked_for())
      driver::run_if_gate_open([&] { has_more = successor_->memory().add_some(mappings_at_a_time); });
    return true;
  });
  may_warm_ |= has_more;
  trim_at_ = std::min(trim_at_, Clock::now() + memory_kept_for);
}

void BackgroundWorker::give_up_spare(Lock& lock) {
  work(lock, Job::preparing, [&] { return successor_->unload_gone_code(), true; });
  RetiredInstance retired = std::exchange(successor_, nullptr)->abandon();
  work(lock, Job::preparing, [&] { return retired.end_contexts(), true; });
  to_unload_.push_back(std::move(retired));
  has_spare_ = wants_unasked_spare_ = false;
  may_warm_ = true;
}

void BackgroundWorker::look_at_spare(Lock& lock) {
  if (!has_spare_ || is_paused_) return;
  trim_at_ = Clock::now() + memory_kept_for;
  if (is_spare_asked_for())
    may_warm_ |=
        std::exchange(mapping_changes_, objects::mappings::changes()) != objects::mappings::changes();
  const bool may_stay = work(lock, Job::preparing, [&] {
    if (successor_->is_stale()) return false;
    successor_->unload_gone_code();
    return is_spare_asked_for() || successor_->leaves_room();
  });
  if (!may_stay) give_up_spare(lock);
}

void BackgroundWorker::trim(Lock& lock) {
  // A spare or a retired instance may have been the last to let go of a module.
  if (!has_idle_memory_.exchange(false) && !objects::VariableMemory::is_any_dropped()) return;
  const auto trim_all = [] {
    bool is_done = false;
    driver::run_if_gate_open([&] {
      objects::VariableMemory::collect();
      objects::device_memory::trim();
      is_done = objects::snapshot_memory::trim_if_due();
    });
    return is_done;
  };
  if (work(lock, Job::other, trim_all)) return;
  has_idle_memory_ = true;
  trim_at_ = Clock::now() + memory_kept_for;
}

void BackgroundWorker::end_first(Lock& lock, std::deque<RetiredInstance>& instances) {
  RetiredInstance next = std::move(instances.front());
  instances.pop_front();
  work(lock, Job::other, [&] { return std::exchange(next, {}).end(), true; });
  give_back_pages_at_ = std::min(give_back_pages_at_, Clock::now() + pages_kept_for);
  trim_at_ = std::min(trim_at_, Clock::now() + memory_kept_for);
}

std::unique_ptr<Successor> BackgroundWorker::take_successor() {
  std::unique_ptr<Successor> ready = pause();
  if (ready && !ready->can_take_over()) retire(std::exchange(ready, nullptr)->abandon());
  return ready ? std::move(ready) : std::make_unique<Successor>();
}

}  // namespace unstick::recovery
