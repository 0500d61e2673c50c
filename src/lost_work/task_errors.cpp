#include "lost_work/task_errors.hpp"

#include <map>

namespace unstick::lost_work::task_errors {
namespace {

using tasks::Task;

/// A task's latest work on each stream.
struct TaskWork {
  void move_to(objects::Timeline& timeline, Place::Point point) {
    if (latest.timeline.get() != &timeline) {
      elsewhere.push_back(latest);
      std::erase_if(elsewhere, [&](const Place& each) {
        return each.timeline.get() == &timeline || each.is_confirmed();
      });
    }
    latest.move_to(timeline, point);
  }

  bool is_all(FunctionRef<bool(const Place&)> is_so) const {
    return is_so(latest) && std::all_of(elsewhere.begin(), elsewhere.end(), is_so);
  }

  Place latest;
  std::vector<Place> elsewhere;
};

struct TaskTable {
  Mutex<LockKind::task_errors> mutex;
  std::map<Task, std::shared_ptr<TaskWork>> latest_work;
  size_t next_sweep = 0;
  std::set<Task> owed;
};

/// A thread writes its current task's work without the lock.
struct CurrentTask {
  Task task = 0;
  std::shared_ptr<TaskWork> work;
};

void turn_to(Task task, CurrentTask& current) {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  if (table.latest_work.size() >= table.next_sweep) {
    std::erase_if(table.latest_work, [](const auto& each) {
      return each.second.use_count() == 1 &&
             each.second->is_all([](const Place& one) { return one.is_confirmed(); });
    });
    table.next_sweep = 2 * table.latest_work.size() + 64;
  }
  std::shared_ptr<TaskWork>& work = table.latest_work[task];
  if (!work || work.use_count() > 1) work = std::make_shared<TaskWork>();
  current = {task, work};
}

}  // namespace

void record_work(objects::Timeline& timeline, Place::Point point) {
  const Task task = driver::python_frames::context();
  if (task == 0 || Queuer::self().as_owner() == nullptr) return;
  CurrentTask& current = PerThread<CurrentTask>::get();
  if (current.task != task || current.work.use_count() == 1) turn_to(task, current);
  current.work->move_to(timeline, point);
}

void record_rejected_work() {
  const Task task = driver::python_frames::context();
  if (task == 0 || Queuer::self().as_owner() == nullptr) return;
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  table.owed.insert(task);
  detail::is_any_owed = true;
}

bool is_owed() {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  return table.owed.contains(driver::python_frames::context());
}

bool take() {
  if (!is_any_owed()) return false;
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  const bool was_owed = table.owed.erase(driver::python_frames::context()) != 0;
  detail::is_any_owed = !table.owed.empty();
  return was_owed;
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  for (const auto& [task, work] : table.latest_work) {
    if (!work->is_all(has_finished)) table.owed.insert(task);
  }
  detail::is_any_owed = !table.owed.empty();
}

std::vector<Task> all_owed() {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  return {table.owed.begin(), table.owed.end()};
}

void forget(Task task) {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  table.owed.erase(task);
  detail::is_any_owed = !table.owed.empty();
}

}  // namespace unstick::lost_work::task_errors
