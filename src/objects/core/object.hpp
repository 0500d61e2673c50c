#pragma once

#include <atomic>

#include "driver/scopes.hpp"
#include "support/mutex.hpp"

/// Objects are what the program owns: contexts, streams, events, modules, graphs and so on.
///
/// Each has two handles. The app handle is the value that the program was given, and never changes. The
/// driver handle belongs to one instance. The two are normally equal until the first switch; after that each
/// call translates its arguments, through the `Registry` of each type.
///
/// An object keeps what is needed to make it again. A switch advances the generation, which makes all driver
/// handles stale at once, and `driver_handle` then rebuilds each object on first use. Contexts, and whatever
/// a kernel can use without a call naming it, are rebuilt during the switch.
namespace unstick::objects {

/// A handle as the program holds it. An app handle outlives instances, so the driver must never be given one.
template <class Handle>
struct AppHandle {
  Handle value{};
};

template <class Handle>
AppHandle(Handle) -> AppHandle<Handle>;

/// An object is rebuilt under a lock of its own, and may need others to be rebuilt meanwhile.
template <class Handle>
constexpr LockKind building_lock = LockKind::building_other;
template <>
inline constexpr LockKind building_lock<CUgraphExec> = LockKind::building_executable;
template <>
inline constexpr LockKind building_lock<void*> = LockKind::building_graph_part;
template <>
inline constexpr LockKind building_lock<CUgraph> = LockKind::building_graph;
template <>
inline constexpr LockKind building_lock<CUfunction> = LockKind::building_function;
template <>
inline constexpr LockKind building_lock<CUmodule> = LockKind::building_module;
template <>
inline constexpr LockKind building_lock<CUlibrary> = LockKind::building_library;
template <>
inline constexpr LockKind building_lock<CUstream> = LockKind::building_stream;
template <>
inline constexpr LockKind building_lock<CUevent> = LockKind::building_event;
template <>
inline constexpr LockKind building_lock<CUarray> = LockKind::building_array;
template <>
inline constexpr LockKind building_lock<CUmipmappedArray> = LockKind::building_mipmap;
template <>
inline constexpr LockKind building_lock<CUcontext> = LockKind::building_context;

template <class T>
class Registry;

/// Something that the program owns, and that can be made again in each new instance.
template <class DriverHandle>
class Object {
 public:
  using Handle = DriverHandle;

  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  AppHandle<Handle> app_handle() const { return app_handle_; }

  /// The current instance's handle, made now if need be. Throws `driver::Failure`.
  Handle driver_handle() {
    if (!is_built()) [[unlikely]] {
      build();
    }
    return driver_handle_.load(std::memory_order_relaxed);
  }

  bool is_built() const { return generation_.load(std::memory_order_acquire) == driver::generation(); }
  bool is_built_as(Handle handle) const { return is_built() && driver_handle_ == handle; }

  /// Takes a handle that the current instance already has.
  void set_driver_handle(Handle driver_side) {
    driver_handle_ = driver_side;
    generation_ = driver::generation();
  }

 protected:
  explicit Object(Handle driver_side) : app_handle_{driver_side}, driver_handle_(driver_side) {}

  /// For an object that has no handle in any instance yet.
  Object() : driver_handle_(nullptr), generation_(never) {}

  /// For an object that has left the registry, and is to stand for a new one.
  void reuse_for(Handle driver_side) {
    app_handle_ = {driver_side};
    set_driver_handle(driver_side);
  }

  /// Gives up the current instance's handle, for the caller to destroy. Null if there is none.
  Handle take_driver_handle() {
    return generation_.exchange(never) == driver::generation() ? driver_handle_.load() : nullptr;
  }

 private:
  template <class T>
  friend class Registry;

  static constexpr driver::Generation never = ~driver::Generation{0};

  virtual Handle rebuild() = 0;

  [[gnu::noinline]] void build() {
    const std::lock_guard lock(building_);
    if (is_built()) return;
    const driver::RelaxedCapture relaxed;
    set_driver_handle(rebuild());
  }

  AppHandle<Handle> app_handle_;
  std::atomic<Handle> driver_handle_;
  std::atomic<driver::Generation> generation_ = driver::generation();
  Mutex<building_lock<DriverHandle>> building_;
};

}  // namespace unstick::objects
