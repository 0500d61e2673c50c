#include "support/private_descriptor.hpp"

#include <pthread.h>

#include <set>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick {
namespace {

struct PrivateNumbers {
  PrivateNumbers() {
    pthread_atfork([] { immortal<PrivateNumbers>().mutex.lock(); },
                   [] { immortal<PrivateNumbers>().mutex.unlock(); },
                   [] {
                     auto& numbers = immortal<PrivateNumbers>();
                     for (const int each : numbers.open) close(each);
                     numbers.open.clear();
                     numbers.mutex.unlock();
                   });
  }

  /// A fork takes this lock among the driver's own locks, so no thread may call the driver while holding it.
  Mutex<LockKind::held_by_fork> mutex;
  std::set<int> open;
};

}  // namespace

PrivateDescriptor::PrivateDescriptor(Descriptor descriptor) {
  auto& numbers = immortal<PrivateNumbers>();
  const std::lock_guard lock(numbers.mutex);
  numbers.open.insert(descriptor.get());
  number_ = descriptor.release();
}

PrivateDescriptor::~PrivateDescriptor() {
  if (number_ < 0) return;
  auto& numbers = immortal<PrivateNumbers>();
  const std::lock_guard lock(numbers.mutex);
  if (numbers.open.erase(number_) > 0) close(number_);
}

}  // namespace unstick
