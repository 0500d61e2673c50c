#pragma once

#include <map>
#include <memory>

#include "objects/core/context.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// One heap of a kind for each context that has needed it; null where it can't have one.
template <class KindOfHeap, LockKind lock_kind = LockKind::heaps>
class Heaps {
 public:
  KindOfHeap* of(const Context& context, FunctionRef<std::unique_ptr<KindOfHeap>()> make) {
    const std::lock_guard lock(mutex_);
    auto found = heaps_.find(&context);
    if (found == heaps_.end()) found = heaps_.emplace(&context, make()).first;
    return found->second.get();
  }

  void forget(const Context& context) {
    const std::lock_guard lock(mutex_);
    heaps_.erase(&context);
  }

  void for_each(FunctionRef<void(KindOfHeap&)> visit) {
    const std::lock_guard lock(mutex_);
    for (const auto& [context, heap] : heaps_) {
      if (heap) visit(*heap);
    }
  }

 private:
  Mutex<lock_kind> mutex_;
  std::map<const Context*, std::unique_ptr<KindOfHeap>> heaps_;
};

}  // namespace unstick::objects
