#pragma once

#include "support/descriptor.hpp"

namespace unstick {

/// A descriptor that is closed in a forked child, which would otherwise keep what it refers to alive.
class PrivateDescriptor {
 public:
  PrivateDescriptor() = default;
  explicit PrivateDescriptor(Descriptor descriptor);
  PrivateDescriptor(PrivateDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  PrivateDescriptor& operator=(PrivateDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~PrivateDescriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace unstick
