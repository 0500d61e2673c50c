#include "recovery/keeper.hpp"

#include <condition_variable>
#include <deque>

#include "driver/exit_handlers.hpp"
#include "options/settings.hpp"
#include "recovery/door.hpp"
#include "report/publish.hpp"
#include "state/device_memory.hpp"
#include "state/vault.hpp"
#include "support/background.hpp"

namespace unstick::recovery::keeper {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

constexpr std::chrono::milliseconds quiet_after_switch{500};
constexpr std::chrono::milliseconds memory_kept_for{100};
constexpr std::chrono::seconds patience{10};
constexpr size_t mappings_at_a_time = 64;

class Keeper {
 public:
  void note_change() {
    const Lock lock(mutex_);
    wake();
  }

  void note_freed() {
    if (has_idle_memory_.exchange(true)) return;
    const Lock lock(mutex_);
    trim_at_ = Clock::now() + memory_kept_for;
    changed_.notify_all();
  }

  std::unique_ptr<state::Successor> take_successor() {
    Lock lock(mutex_);
    is_paused_ = true;
    quiet_until_ = {};
    changed_.notify_all();
    // Each set of remains holds a context's worth of the GPU's memory.
    changed_.wait_for(lock, patience,
                      [&] { return is_exiting_ || (job_ != Job::preparing && unretired_ <= 1); });
    return job_ != Job::preparing ? std::move(successor_) : nullptr;
  }

  void resume() {
    const Lock lock(mutex_);
    is_paused_ = has_failed_ = false;
    quiet_until_ = Clock::now() + quiet_after_switch;
    wake();
  }

  void retire(state::Remains remains) {
    const Lock lock(mutex_);
    add(std::move(remains));
  }

  bool release_memory() {
    Lock lock(mutex_);
    const bool has_remains = unretired_ > 0;
    const bool has_spare = options::settings().spare;
    if (!has_remains && !has_spare) return false;
    if (has_remains) quiet_until_ = {};
    ++waiting_for_memory_;
    changed_.notify_all();
    changed_.wait_for(lock, patience, [&] {
      return is_exiting_ || (unretired_ == 0 && (!has_spare || job_ != Job::preparing));
    });
    --waiting_for_memory_;
    changed_.notify_all();
    return (job_ != Job::preparing && successor_ && successor_->memory().drop_stale()) || has_remains;
  }

  /// No instance's exit handlers may run while this thread is inside it.
  void stop() {
    if (getpid() != process_) return;
    Lock lock(mutex_);
    is_exiting_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, patience, [&] { return job_ == Job::none; });
  }

 private:
  enum class Job { none, preparing, other };

  void add(state::Remains remains) {
    remains_.push_back(std::move(remains));
    ++unretired_;
    wake();
  }

  void wake() {
    may_warm_ = true;
    changed_.notify_all();
    if (process_ != 0) return;
    process_ = getpid();
    driver::exit_handlers::call_before([] { immortal<Keeper>().stop(); });
    is_exiting_ = !start_in_background([this] { run(); });
  }

  void run() {
    for (Lock lock(mutex_); !is_exiting_;) {
      const bool is_quiet = Clock::now() < quiet_until_;
      if (Clock::now() >= trim_at_) {
        trim_at_ = Clock::time_point::max();
        look_at_spare();
        trim(lock);
      } else if (!successor_ && !is_paused_ && !has_failed_) {
        prepare(lock, [&] { successor_ = std::make_unique<state::Successor>(); });
      } else if (!remains_.empty() && !is_quiet) {
        retire_one(lock);
      } else if (may_warm_ && successor_ && !is_paused_ && !is_quiet && !has_failed_ &&
                 waiting_for_memory_ == 0 && options::settings().spare) {
        warm(lock);
      } else {
        changed_.wait_until(lock, is_quiet ? std::min(quiet_until_, trim_at_) : trim_at_);
      }
    }
  }

  bool work(Lock& lock, Job job, FunctionRef<bool()> step) {
    job_ = job;
    lock.unlock();
    bool result = false;
    try {
      result = step();
    } catch (const std::exception& failure) {
      // The switch will try again, and is the one to say if it can't be done.
      if (job == Job::preparing && options::settings().spare)
        report::say(std::string("no spare is ready: ") + failure.what());
    }
    lock.lock();
    job_ = Job::none;
    changed_.notify_all();
    return result;
  }

  void prepare(Lock& lock, FunctionRef<void()> step) {
    has_failed_ = !work(lock, Job::preparing, [&] { return step(), true; });
  }

  void warm(Lock& lock) {
    may_warm_ = false;
    if (successor_->is_stale()) return add(std::exchange(successor_, nullptr)->abandon());
    bool has_more = false;
    prepare(lock, [&] {
      successor_->make_contexts();
      has_more = successor_->load_more();
      if (!has_more) visit_if_open([&] { has_more = successor_->memory().add_some(mappings_at_a_time); });
    });
    may_warm_ |= has_more;
    trim_at_ = std::min(trim_at_, Clock::now() + memory_kept_for);
  }

  /// A spare follows the program's mappings by looking now and then, so that allocating needn't tell it.
  void look_at_spare() {
    if (options::settings().spare) trim_at_ = Clock::now() + memory_kept_for;
    may_warm_ |= std::exchange(mapping_changes_, state::mappings::changes()) != state::mappings::changes();
    if (has_failed_ && successor_ && successor_->has_started())
      add(std::exchange(successor_, nullptr)->abandon());
  }

  void trim(Lock& lock) {
    if (!has_idle_memory_.exchange(false)) return;
    const auto trim_all = [] {
      bool is_done = false;
      visit_if_open([&] {
        state::device_memory::trim();
        is_done = state::vault::trim_if_due();
      });
      return is_done;
    };
    if (work(lock, Job::other, trim_all)) return;
    has_idle_memory_ = true;
    trim_at_ = Clock::now() + memory_kept_for;
  }

  void retire_one(Lock& lock) {
    state::Remains next = std::move(remains_.front());
    remains_.pop_front();
    work(lock, Job::other, [&] { return std::exchange(next, {}).end(), true; });
    --unretired_;
  }

  std::atomic<pid_t> process_ = 0;
  std::atomic<bool> has_idle_memory_ = false;
  std::mutex mutex_;  // For what follows, but the successor is the thread's alone while it is `preparing`.
  std::condition_variable changed_;
  std::unique_ptr<state::Successor> successor_;
  std::deque<state::Remains> remains_;
  size_t unretired_ = 0;
  size_t waiting_for_memory_ = 0;
  uint64_t mapping_changes_ = 0;
  Job job_ = Job::none;
  Clock::time_point quiet_until_;
  Clock::time_point trim_at_ = Clock::time_point::max();
  bool may_warm_ = false;
  bool is_paused_ = false;
  bool has_failed_ = false;
  bool is_exiting_ = false;
};

}  // namespace

void note_change() { immortal<Keeper>().note_change(); }

std::unique_ptr<state::Successor> take_successor() {
  std::unique_ptr<state::Successor> ready = immortal<Keeper>().take_successor();
  if (ready && ready->is_stale()) retire(std::exchange(ready, nullptr)->abandon());
  return ready ? std::move(ready) : std::make_unique<state::Successor>();
}

void note_freed() { immortal<Keeper>().note_freed(); }
void resume() { immortal<Keeper>().resume(); }
void retire(state::Remains remains) { immortal<Keeper>().retire(std::move(remains)); }
bool release_memory() { return immortal<Keeper>().release_memory(); }

}  // namespace unstick::recovery::keeper
