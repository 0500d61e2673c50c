#include "lost_work/task_errors.hpp"

#include <map>

namespace unstick::lost_work::task_errors {
namespace {

using tasks::Task;

struct TaskTable {
  Mutex<LockKind::task_errors> mutex;
  std::map<Task, std::shared_ptr<Place>> latest_work;
  size_t next_sweep = 0;
  std::set<Task> owed;
};

/// A thread writes its current task's place without the lock.
struct CurrentTask {
  Task task = 0;
  std::shared_ptr<Place> place;
};

void turn_to(Task task, CurrentTask& current) {
  auto& table = immortal<TaskTable>();
  const std::lock_guard lock(table.mutex);
  if (table.latest_work.size() >= table.next_sweep) {
    std::erase_if(table.latest_work, [](const auto& each) {
      return each.second.use_count() == 1 && each.second->is_confirmed();
    });
    table.next_sweep = 2 * table.latest_work.size() + 64;
  }
  std::shared_ptr<Place>& place = table.latest_work[task];
  if (!place || place.use_count() > 1) place = std::make_shared<Place>();
  current = {task, place};
}

}  // namespace

void record_work(objects::Timeline& timeline, Place::Point point) {
  const Task task = driver::python_frames::context();
  if (task == 0 || Queuer::self().as_owner() == nullptr) return;
  CurrentTask& current = PerThread<CurrentTask>::get();
  if (current.task != task || current.place.use_count() == 1) turn_to(task, current);
  current.place->move_to(timeline, point);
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
  for (const auto& [task, place] : table.latest_work) {
    if (!has_finished(*place)) table.owed.insert(task);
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
