#pragma once

#include "driver/instance_lifetime.hpp"
#include "objects/code/function.hpp"
#include "objects/memory/mappings.hpp"
#include "recovery/retired_instance.hpp"
#include "recovery/stored_addresses.hpp"

namespace unstick::recovery {

/// Whether the context's device has so much memory free that a spare which nobody asked for is in no one's
/// way. False if the driver won't say.
bool has_plenty_of_room(CUcontext context, const driver::Instance& instance);

/// The next instance, and what has been made in it so far. All but `hand_over` may be done by a thread
/// outside any call. Whatever can fail throws `driver::Failure`.
class Successor {
 public:
  Successor() : instance_(driver::load_another()) {}

  /// Gives the successor those of the program's contexts that it lacks.
  void make_contexts();

  /// Gives those that it has the limits and flags that the program's have now.
  void update_contexts();

  /// The first part of `make_contexts`. Contexts that are missing at the handover are made afterwards.
  void start();

  /// Loads one more kernel that the program has launched. False if all are loaded.
  bool load_more();

  /// For a switch that has no spare. Loads the libraries whose kernels have been launched, several at a time,
  /// which is faster than their first uses would, one by one. It stops early, since the program may never use
  /// them again, and leaves out any that fails.
  void load_libraries();

  /// Lets go of the code that the program has unloaded.
  void unload_gone_code();

  objects::mappings::Replica& memory() { return memory_; }

  /// Nothing unless the successor has a context on each device in use.
  std::optional<Reader> reader() const;

  /// Whether a context that the successor has copied has ended. A stale successor can only be abandoned.
  bool is_stale() const;

  /// Brings a spare up to date. False if it is stale, has faulted, or can't have a limit or addresses that
  /// the program has asked for since it started. A new successor may do better, once this one has gone.
  bool can_take_over();

  /// Whether each of its devices still `has_plenty_of_room`.
  bool leaves_room() const;

  /// Makes the successor the current instance. All the memory must be mapped in it.
  void hand_over();

  RetiredInstance abandon();

  /// Whether `cuInit` has succeeded in the instance.
  bool has_started() const { return has_started_; }

 private:
  struct MadeContext {
    CUcontext driver_side;
    uint64_t lifetime;
  };
  struct LoadedCode {
    CUlibrary library = nullptr;
    CUmodule module = nullptr;
    std::set<std::pair<const objects::Kernel*, const objects::Context*>> kernels;
  };

  /// Whether the kernel has run there from the program's own library or module, and not from a copy.
  static bool was_run(objects::Code& code, const objects::Kernel& kernel, const objects::Context& context);
  void load(objects::Code& code, LoadedCode& loaded, const objects::Kernel& kernel, CUcontext context);

  driver::Instance& instance_;
  objects::mappings::Replica memory_{instance_};
  bool has_started_ = false;
  std::map<objects::Context*, MadeContext> contexts_;
  std::map<std::shared_ptr<objects::Code>, LoadedCode> code_;
};

}  // namespace unstick::recovery
