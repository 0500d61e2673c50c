#pragma once

#include <map>
#include <memory>

#include "state/context.hpp"

namespace unstick::state {

/// One heap of a kind for each context that has needed it; null where it can't have one.
template <class KindOfHeap>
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

  std::vector<KindOfHeap*> all() {
    const std::lock_guard lock(mutex_);
    std::vector<KindOfHeap*> found;
    for (const auto& [context, heap] : heaps_) {
      if (heap) found.push_back(heap.get());
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::map<const Context*, std::unique_ptr<KindOfHeap>> heaps_;
};

}  // namespace unstick::state
