#pragma once

// With these, cuda.h declares every exported symbol under its exact name: all versions, and both
// default-stream variants.
#define __CUDA_API_VERSION_INTERNAL
#define __CUDA_API_VERSION_INTERNAL_ODR
#include <cuda.h>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "board/board.hpp"
#include "support.hpp"

#define SIM_API extern "C" [[gnu::visibility("default")]] CUresult

/// What every entry point of one loaded copy goes through, and the objects that handles stand for.
namespace sim {

constexpr int device_count = 2;

/// Thrown to end a call with this result, or a kernel with this fault.
struct Error {
  CUresult code;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Error{otherwise};
}

/// The place for a result that the caller must ask for.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

template <class T, class Value>
void out_if_wanted(T* pointer, Value value) {
  if (pointer != nullptr) *pointer = value;
}

inline CUdevice checked_device(int ordinal) {
  require(ordinal >= 0 && ordinal < device_count, CUDA_ERROR_INVALID_DEVICE);
  return ordinal;
}

inline CUdevice device_at(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return checked_device(location.id);
}

/// Each includes those before it.
enum class Needs { nothing, init, health };

/// Runs the body of an entry point under the copy's lock.
CUresult enter(const char* name, Needs needs, FunctionRef<void()> body);

inline CUresult enter(const char* name, FunctionRef<void()> body) { return enter(name, Needs::health, body); }

/// From inside `enter`, runs code of the program that may call the driver.
void unlocked(FunctionRef<void()> body);

/// From inside `enter`, lets other calls run until `condition` holds. It is looked at after `note_change`.
void block_until(FunctionRef<bool()> condition);
void note_change();

/// For the copy's own thread, which is in no call.
void locked(FunctionRef<void()> body);

/// Puts `body` off until the present call has done the rest of its work.
void before_return(std::function<void()> body);

/// What the kernel driver calls this copy.
uint32_t client_number();

void count(board::Live kind, int64_t change);

/// Keeps the board's count of one kind of thing.
template <board::Live kind>
struct Counted {
  Counted() { count(kind, 1); }
  Counted(const Counted&) : Counted() {}
  Counted& operator=(const Counted&) = default;
  ~Counted() { count(kind, -1); }
};

/// All kinds share one range of handle values and take the lowest that is free, so values collide at
/// least as often as the real driver's heap addresses do.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  uintptr_t handle = 0;
  std::vector<const Object*> owners;  ///< It is destroyed with any of them.
  mutable bool has_owned = false;

  void set_owners(std::initializer_list<const Object*> all) {
    owners = all;
    for (const Object* each : all) {
      if (each != nullptr) each->has_owned = true;
    }
  }
};

/// An object that the board counts.
struct Resource : Object {
  Counted<board::Live::object> counted;
};

void adopt(std::unique_ptr<Object> object);
Object* object_at(uintptr_t handle);
void destroy(const Object& object);
void destroy_owned_by(const Object& owner);
unsigned long long next_id();

template <class T>
T& create(std::initializer_list<const Object*> owners) {
  auto made = std::make_unique<T>();
  T& object = *made;
  object.set_owners(owners);
  adopt(std::move(made));
  return object;
}

template <class T>
T* find(const void* handle) {
  return dynamic_cast<T*>(object_at(address_of(handle)));
}

template <class T>
T& get(const void* handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
  T* object = find<T>(handle);
  if (object == nullptr) throw Error{otherwise};
  return *object;
}

template <class T>
typename T::Handle handle_of(const T& object) {
  return as_pointer<typename T::Handle>(object.handle);
}

}  // namespace sim
