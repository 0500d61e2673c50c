#include "objects/graphs/user_object.hpp"

#include <climits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "driver/errors.hpp"
#include "support/background.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct DueDestructor {
  CUhostFn function;
  void* data;
};

thread_local std::vector<DueDestructor>* due_in_this_call = nullptr;

/// Runs destructors one at a time, as the driver does. The thread lasts only while some are queued.
class DestructorQueue {
 public:
  void add(DueDestructor destructor) {
    const std::lock_guard lock(mutex_);
    due_.push_back(destructor);
    if (!is_running_) is_running_ = start_in_background([this] { run(); });
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    while (!due_.empty()) {
      const std::vector<DueDestructor> batch = std::exchange(due_, {});
      lock.unlock();
      for (const DueDestructor& each : batch) each.function(each.data);
      lock.lock();
    }
    is_running_ = false;
  }

  Mutex<LockKind::user_destructors> mutex_;
  std::vector<DueDestructor> due_;
  bool is_running_ = false;
};

struct UserObjects {
  struct Entry {
    std::weak_ptr<UserObject> object;
    uint64_t references = 0;  ///< The program's own. While there are any, `owned` is set.
    std::shared_ptr<UserObject> owned;
  };

  Entry& at(CUuserObject handle) {
    const auto found = by_handle.find(handle);
    if (found == by_handle.end() || found->second.object.expired())
      throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "there is no such user object");
    return found->second;
  }

  Mutex<LockKind::user_objects> mutex;
  std::unordered_map<const void*, Entry> by_handle;
};

void check_reference_count(unsigned count, uint64_t most = INT_MAX) {
  if (count == 0 || count > most)
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "the count of references is out of range");
}

}  // namespace

CUuserObject UserObject::create(void* data, CUhostFn destructor, unsigned references) {
  check_reference_count(references);
  const auto made = std::make_shared<UserObject>(data, destructor);
  auto& objects = immortal<UserObjects>();
  const std::lock_guard lock(objects.mutex);
  objects.by_handle[made.get()] = {made, references, made};
  return reinterpret_cast<CUuserObject>(made.get());
}

std::shared_ptr<UserObject> UserObject::of(CUuserObject handle) {
  auto& objects = immortal<UserObjects>();
  const std::lock_guard lock(objects.mutex);
  return std::shared_ptr<UserObject>(objects.at(handle).object);
}

void UserObject::retain(CUuserObject handle, unsigned count) {
  check_reference_count(count);
  const std::shared_ptr<UserObject> object = of(handle);
  auto& objects = immortal<UserObjects>();
  const std::lock_guard lock(objects.mutex);
  UserObjects::Entry& entry = objects.at(handle);
  entry.references += count;
  entry.owned = object;
}

void UserObject::release(CUuserObject handle, unsigned count) {
  // The object's destructor takes the lock, so this reference must outlast the lock guard.
  const std::shared_ptr<UserObject> object = of(handle);
  auto& objects = immortal<UserObjects>();
  const std::lock_guard lock(objects.mutex);
  UserObjects::Entry& entry = objects.at(handle);
  check_reference_count(count, entry.references);
  entry.references -= count;
  if (entry.references == 0) entry.owned = nullptr;
}

CUresult UserObject::with_destructors(FunctionRef<CUresult()> call) {
  std::vector<DueDestructor> due;
  std::vector<DueDestructor>* const outer = std::exchange(due_in_this_call, &due);
  const CUresult result = call();
  due_in_this_call = outer;
  for (const DueDestructor& each : due) each.function(each.data);
  return result;
}

UserObject::~UserObject() {
  auto& objects = immortal<UserObjects>();
  std::unique_lock lock(objects.mutex);
  objects.by_handle.erase(this);
  lock.unlock();
  if (due_in_this_call != nullptr) {
    due_in_this_call->push_back({destructor_, data_});
  } else {
    immortal<DestructorQueue>().add({destructor_, data_});
  }
}

}  // namespace unstick::objects
