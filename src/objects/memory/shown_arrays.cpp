#include "objects/memory/shown_arrays.hpp"

#include <unordered_map>

#include "driver/api.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::shown_arrays {
namespace {

struct Shown {
  Mutex<LockKind::shown_arrays> mutex;
  std::unordered_map<const void*, std::vector<const void*>> by_subject;
};

}  // namespace

void note(const void* subject, std::vector<const void*> arrays) {
  auto& shown = immortal<Shown>();
  const std::lock_guard lock(shown.mutex);
  shown.by_subject[subject] = std::move(arrays);
}

std::vector<uint64_t> evict() {
  auto& shown = immortal<Shown>();
  const std::lock_guard lock(shown.mutex);
  std::vector<uint64_t> addresses;
  for (const auto& [subject, arrays] : shown.by_subject) {
    for (const void* each : arrays) addresses.push_back(address_of(each));
  }
  shown.by_subject.clear();
  return addresses;
}

}  // namespace unstick::objects::shown_arrays
