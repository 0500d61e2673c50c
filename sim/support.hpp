#pragma once

#include <unistd.h>

#include <cstdint>
#include <utility>

/// The simulator shares no code with what it tests, so that one mistake can't be made on both sides.
namespace sim {

/// The copy's one `T`. It is never destroyed, since programs call CUDA from their own static destructors.
template <class T>
T& immortal() {
  static T* const object = new T();
  return *object;
}

inline unsigned long long address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

template <class Pointer = void*>
Pointer as_pointer(uint64_t address) {
  return reinterpret_cast<Pointer>(address);
}

template <class Signature>
class FunctionRef;

/// A view of a callable. Unlike `std::function` it never allocates.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), invoke_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return invoke_(callable_, arguments...); }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Arguments...);
};

/// Owns a file descriptor; a negative one means none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace sim
