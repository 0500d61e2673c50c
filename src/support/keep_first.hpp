#pragma once

#include <atomic>
#include <memory>

namespace unstick {

/// Puts `made` in `place` for good, unless another thread was first, and returns what is there. Unlike with a
/// static, no thread waits for another, which may need the loader's lock from it.
template <class Kept, class Made>
Kept& keep_first(std::atomic<Kept*>& place, std::unique_ptr<Made> made) {
  Kept* earlier = nullptr;
  return place.compare_exchange_strong(earlier, made.get()) ? *made.release() : *earlier;
}

}  // namespace unstick
