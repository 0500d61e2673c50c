#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <utility>

namespace unstick {

/// Owns pages of the address space; empty if they could not be had.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : start_(std::exchange(other.start_, MAP_FAILED)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() {
    if (start_ != MAP_FAILED) munmap(start_, size_);
  }

  /// Shared, so that a fork never leaves this process with a copy of pages that a GPU is using.
  static Mapping shared_memory(size_t size) {
    return {mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), size};
  }

  static Mapping shared_file(int descriptor, size_t size) {
    return {mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0), size};
  }

  void* data() const { return start_; }
  explicit operator bool() const { return start_ != MAP_FAILED; }

 private:
  Mapping(void* start, size_t size) : start_(start), size_(size) {}

  void* start_ = MAP_FAILED;
  size_t size_ = 0;
};

}  // namespace unstick
