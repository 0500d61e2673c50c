#pragma once

#include <optional>
#include <set>

#include "objects/core/registry.hpp"
#include "objects/core/settings.hpp"
#include "objects/core/stream.hpp"
#include "objects/core/timeline.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// A context is never freed, so whatever it owns may keep a plain pointer to it. A device's primary context
/// is one object through all its resets, and the object of a destroyed context serves for a later one on its
/// device. `lifetime` tells these uses apart.
class Context final : public Object<CUcontext> {
 public:
  enum class Origin { primary, created, foreign };

  Context(CUcontext driver_side, Origin origin, CUdevice device, unsigned flags);

  /// The device's primary context, which the driver has just called `driver_side`.
  static Context& primary(CUdevice device, CUcontext driver_side);
  static Context* find_primary(CUdevice device);
  static Context& created(CUcontext driver_side, CUdevice device, unsigned flags);

  /// The context that the program means. A context that unstick did not see made, such as one converted from
  /// a green context, is foreign: it is tracked on the threads' stacks and nowhere else.
  static Context& of(AppHandle<CUcontext> app_side);

  static std::vector<Context*> all_active();
  static std::set<CUdevice> devices_in_use();

  /// Flags may be set before there is a primary context, and belong to the device.
  static void record_primary_flags(CUdevice device, unsigned flags);
  static void apply_primary_flags(const driver::Instance& instance);

  /// Grows once any context has ended, or may have other flags.
  static uint64_t changes() { return changes_.load(std::memory_order_acquire); }
  static void count_change() { ++changes_; }

  CUdevice device() const { return device_; }
  bool is_primary() const { return origin_ == Origin::primary; }
  bool is_active() const { return active_; }
  bool is_destroyed() const { return origin_ == Origin::created && !active_; }
  std::shared_ptr<Stream> make_stream(CUstream driver_side, unsigned flags, int priority) {
    return std::make_shared<Stream>(driver_side, *this, *this, progress, flags, priority);
  }
  Stream& legacy_stream() { return *legacy_stream_; }

  void mark_retained();
  bool is_last_reference() const;

  /// Gives up one of the program's references. A successor holds fewer than the program believes.
  CUresult release(FunctionRef<CUresult()> in_driver);

  /// The driver has destroyed or reset the context.
  void mark_ended();

  /// Nothing is left of what the context owned. Unless it is primary, the object may be reused once no
  /// thread's stack has it.
  void retire() { is_retired_ = origin_ != Origin::primary; }
  void enter_stack() { ++places_on_stacks_; }
  void leave_stack() { --places_on_stacks_; }

  void set_peer(Context& peer, bool enabled);
  std::set<Context*> peers() const;
  bool has_peer(Context& peer) const;

  /// Changes whenever the context ends or the object is reused.
  uint64_t lifetime() const { return lifetime_; }

  /// Makes, or destroys, the context's counterpart in an instance that need not be current.
  CUcontext make_in(const driver::Instance& instance);
  void destroy_in(const driver::Instance& instance, CUcontext driver_side) const;

  /// A new instance is current, in which the context's handle is `driver_side`; null if the context is not
  /// active.
  void move_to(CUcontext driver_side);
  static std::vector<Context*> all_primary();

  /// For unstick's own work, which must not wait for the program's.
  CUstream side_stream();

  Settings<const driver::Instance&> settings;
  StableId id;
  ContextProgress progress;

 private:
  /// For a caller that holds the lock of the list of contexts.
  static Context& make(CUcontext driver_side, Origin origin, CUdevice device, unsigned flags);

  CUcontext rebuild() override;

  static inline std::atomic<uint64_t> changes_ = 1;

  Origin origin_;
  CUdevice device_;
  std::atomic<unsigned> flags_;
  const std::shared_ptr<Stream> legacy_stream_;
  std::atomic<bool> active_;
  std::atomic<uint64_t> lifetime_ = 0;
  std::atomic<bool> is_retired_ = false;
  std::atomic<int> places_on_stacks_ = 0;

  mutable Mutex<LockKind::context> mutex_;  // For what follows.
  int references_ = 0;
  int driver_references_ = 0;
  std::set<Context*> peers_;
  CUstream side_stream_ = nullptr;
};

}  // namespace unstick::objects
