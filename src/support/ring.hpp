#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace unstick {

/// A queue that allocates only when it is longer than it has ever been.
template <class T>
class Ring {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// From the oldest.
  const T& operator[](size_t index) const { return slots_[place_of(index)]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return slots_[place_of(size_ - 1)]; }

  void push_back(const T& value) {
    if (size_ == slots_.size()) [[unlikely]] {
      grow();
    }
    slots_[place_of(size_++)] = value;
    // The next slot was last used a whole turn ago, and has left the cache since.
    const auto* next = reinterpret_cast<const char*>(&slots_[place_of(size_)]);
    for (size_t at = 0; at < sizeof(T); at += cache_line) __builtin_prefetch(next + at, 1);
  }
  void pop_front() {
    first_ = place_of(1);
    --size_;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }

 private:
  static constexpr size_t cache_line = 64;

  [[gnu::noinline]] void grow() {
    std::rotate(slots_.begin(), slots_.begin() + first_, slots_.end());
    first_ = 0;
    slots_.resize(std::max<size_t>(2 * size_, 4));
  }

  size_t place_of(size_t index) const { return (first_ + index) & (slots_.size() - 1); }

  std::vector<T> slots_;  // A power of two in length.
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace unstick
