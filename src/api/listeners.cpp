// The program's listeners, and the thread that calls them.

#include <unistd.h>

#include <deque>

#include "api/event_view.hpp"
#include "api/protection.hpp"
#include "driver/exit_handlers.hpp"
#include "lost_work/progress.hpp"
#include "report/publish.hpp"
#include "support/background.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::api {
namespace {

thread_local bool is_listener_thread = false;

class ListenerThread {
 public:
  using Listener = std::pair<unstick_listener, void*>;

  ListenerThread() {
    report::journal::forward_to(
        [](const report::journal::Entry& entry) { immortal<ListenerThread>().post(entry); });
  }

  void add(Listener listener) {
    const report::journal::Entry latest = report::journal::latest();
    const Lock lock(mutex_);
    if (find(listener) != subscribers_.end())
      throw invalid("that listener is subscribed already, with the same user");
    subscribers_.push_back({listener, latest ? latest->number : 0});
  }

  void remove(Listener listener) {
    Lock lock(mutex_);
    if (find(listener) == subscribers_.end())
      throw invalid("that listener is not subscribed, with that user");
    subscribers_.erase(find(listener));
    changed_.wait(lock, [&] { return is_listener_thread || calling_ != listener || getpid() != process_; });
  }

 private:
  using Lock = std::unique_lock<Mutex<LockKind::listeners>>;

  struct Subscriber {
    Listener listener;
    uint64_t last_number;  // The listener gets only later events.
  };

  static constexpr size_t most_waiting = 1024;

  std::vector<Subscriber>::iterator find(Listener listener) {
    return std::find_if(subscribers_.begin(), subscribers_.end(),
                        [&](const Subscriber& each) { return each.listener == listener; });
  }

  /// The thread starts with the first event, so a server may fork after it has subscribed.
  void post(const report::journal::Entry& entry) {
    const Lock lock(mutex_);
    if (subscribers_.empty()) return;
    if (waiting_.size() == most_waiting) waiting_.pop_front();
    waiting_.push_back(entry);
    changed_.notify_all();
    if (process_ != 0) return;
    if (!start_in_background([this] { run(); }))
      return report::say("no thread could be started for the listeners");
    process_ = getpid();
    driver::exit_handlers::call_before([] { immortal<ListenerThread>().stop(); });
  }

  /// A program that exits on an error must still get the event.
  void stop() {
    if (getpid() != process_ || is_listener_thread) return;
    Lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(2),
                      [&] { return is_exiting_ || (waiting_.empty() && !is_busy_); });
    is_exiting_ = true;
  }

  void run() {
    is_listener_thread = true;
    for (Lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !waiting_.empty() && !is_exiting_; });
      const report::journal::Entry entry = std::move(waiting_.front());
      waiting_.pop_front();
      is_busy_ = true;
      deliver(entry, lock);
      is_busy_ = false;
      changed_.notify_all();
    }
  }

  void deliver(const report::journal::Entry& entry, Lock& lock) {
    EventView view;
    view.show(entry);
    const auto is_pending = [&](const Subscriber& each) { return each.last_number < entry->number; };
    while (!is_exiting_) {
      const auto next = std::find_if(subscribers_.begin(), subscribers_.end(), is_pending);
      if (next == subscribers_.end()) return;
      next->last_number = entry->number;
      const auto [listener, user] = calling_ = next->listener;
      lock.unlock();
      if (const unstick_event* event = view.get()) listener(user, event);
      lock.lock();
      calling_ = {};
      changed_.notify_all();
    }
  }

  std::atomic<pid_t> process_ = 0;
  Mutex<LockKind::listeners> mutex_;  // For what follows.
  ConditionVariable changed_;
  std::vector<Subscriber> subscribers_;
  std::deque<report::journal::Entry> waiting_;
  Listener calling_;
  bool is_busy_ = false;
  bool is_exiting_ = false;
};

}  // namespace

UNSTICK_EXPORT unstick_status unstick_subscribe(unstick_listener listener, void* user) {
  return at_boundary([&] {
    if (listener == nullptr) throw invalid("the listener is null");
    require_protection();
    immortal<ListenerThread>().add({listener, user});
  });
}

UNSTICK_EXPORT unstick_status unstick_unsubscribe(unstick_listener listener, void* user) {
  return at_boundary([&] { immortal<ListenerThread>().remove({listener, user}); });
}

}  // namespace unstick::api
