#pragma once

#include "objects/core/budget.hpp"
#include "objects/core/context.hpp"
#include "objects/core/recovery_blocker.hpp"

/// The program's state that a new instance can't be given. Such state is only counted, so that recovery is
/// declined while any lives.
namespace unstick::objects::uncarried {

enum class Kind {
  graph_memory,
  array,
  managed_memory,
  stream_ordered,
  pool,
  virtual_memory,
  foreign_mapping,
  driver_memory,
  ipc,
  nccl_transport,
  multicast,
  external,
  graphics,
  special_context,
  linker,
  linked_code,
  private_code,
  private_state,
  device_heap,
  unplaced_variables,
  loaded_address,
  graph_details,
  endpoint,
  callback,
  debugging,
  legacy,
  ended,
  unknown,
};

/// `key` is the handle or address by which the state will be released; `call` is what made the state.
void hold(Kind kind, uint64_t key, const char* call, budget::Charge charge = nullptr);
void hold_once(Kind kind, uint64_t key, const std::string& detail);
void release(Kind kind, uint64_t key);
bool is_held(Kind kind, uint64_t key);

/// For state whose end can't be seen, and which counts until the current context ends.
void taint(Kind kind, const char* call);

/// This context is about to be left behind, and a switch forgets the state that kept it from being carried.
void mark_ended(const Context& context);

/// A CUDA 11 runtime loads its modules through a private table, and counts for good. True the first time.
bool record_old_runtime();
bool has_old_runtime();

/// Whether the program may touch, from the host, memory that would end with the driver's contexts.
bool any_mapped_on_host();

/// Any thread may ask, at any time.
RecoveryBlockers blockers();
void give_up_resettable();

/// Drops what ended with the context. If `abandon`, also what would have outlived it, since the instance
/// is about to go; those handles become orphans.
void forget(const Context& context, bool abandon);
bool is_orphan(uint64_t key);

}  // namespace unstick::objects::uncarried
