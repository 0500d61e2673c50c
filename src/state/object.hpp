#pragma once

#include <atomic>
#include <mutex>

#include "driver/scopes.hpp"

namespace unstick::state {

/// A handle as the program holds it. It outlives instances, so the driver must never be given one.
template <class Handle>
struct Held {
  Handle value{};
};

template <class Handle>
Held(Handle) -> Held<Handle>;

template <class T>
class Registry;

/// Something that the program owns, and that can be made again in each new instance.
template <class RealHandle>
class Object {
 public:
  using Handle = RealHandle;

  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  Held<Handle> held() const { return held_; }

  /// The current instance's handle, made now if need be. Throws `driver::Failure`.
  Handle real() {
    if (!is_built()) [[unlikely]] {
      build();
    }
    return real_.load(std::memory_order_relaxed);
  }

  bool is_built() const { return generation_.load(std::memory_order_acquire) == driver::generation(); }
  bool is_built_as(Handle handle) const { return is_built() && real_ == handle; }

  /// Takes a handle that the current instance already has.
  void set_real(Handle real) {
    real_ = real;
    generation_ = driver::generation();
  }

 protected:
  explicit Object(Handle real) : held_{real}, real_(real) {}

  /// For an object that has no handle in any instance yet.
  Object() : real_(nullptr), generation_(never) {}

  /// For an object that is listed no more, and is to stand for a new one.
  void reuse_for(Handle real) {
    held_ = {real};
    set_real(real);
  }

  /// Gives up the current instance's handle, for the caller to destroy. Null if it has none.
  Handle take_real() { return generation_.exchange(never) == driver::generation() ? real_.load() : nullptr; }

 private:
  template <class T>
  friend class Registry;

  static constexpr driver::Generation never = ~driver::Generation{0};

  virtual Handle rebuild() = 0;

  [[gnu::noinline]] void build() {
    const std::lock_guard lock(building_);
    if (is_built()) return;
    const driver::RelaxedCapture relaxed;
    set_real(rebuild());
  }

  Held<Handle> held_;
  std::atomic<Handle> real_;
  std::atomic<driver::Generation> generation_ = driver::generation();
  std::mutex building_;
};

}  // namespace unstick::state
