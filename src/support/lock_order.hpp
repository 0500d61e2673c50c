#pragma once

/// The order of the shim's locks. A thread may take a lock only if it holds none from further down this list,
/// and none of the same kind unless `may_nest` names that kind.
///
/// Two waits are not mutexes, and have their own place. A switch closes the call gate while it holds
/// `switching`, so no thread inside a `CallScope` may take that. A `StreamLock` comes before `traced_launch`.
///
/// The dynamic loader's lock comes before all, since a library's constructor may call CUDA. Work that can't
/// keep to that runs under `report::end_on_deadlock`.
namespace unstick {

enum class LockKind {
  // Held across many calls to the driver.
  tensor_search,       ///< One search for lost tensors at a time, or the hooks' installing.
  context_lifetimes,   ///< Making and ending contexts.
  switching,           ///< One switch at a time, and the decision to make it.
  memory_handles,      ///< The program's references to its physical memory.
  variants,            ///< A kernel's other forms, and the compiling of one.
  capture_gate,        ///< Held shared to synchronise a context, and alone to begin a capture.
  traced_launch,       ///< Keeps a launch and its markers together.
  variant_constants,   ///< Copying constants to a variant.
  variant_attributes,  ///< Raising a variant's shared memory.
  making_killers,      ///< Making kernel killers, which takes long.
  background_thread,   ///< What a background thread shares with its owner.

  // Objects that are rebuilt, or that allocate, under their lock. Each comes before what it may be made of.
  building_executable,
  building_graph_part,
  building_graph,
  kernel_table,  ///< The kernels of one piece of code.
  building_function,
  kernel,       ///< A kernel's parameters, and the replay of its attributes.
  code_copies,  ///< A library's copies for other contexts.
  constant,     ///< A constant's mirror.
  building_module,
  building_library,
  code_modules,  ///< A library's modules.
  code_image,    ///< An image, while a background thread reads it.
  textures,      ///< Textures and surfaces, by number.
  building_array,
  building_mipmap,
  mipmap,            ///< A mipmap's levels.
  pools,             ///< The list of pools.
  pool,              ///< One pool's blocks.
  graph_memory,      ///< The allocations of graphs.
  snapshot_memory,   ///< The saved copies of attempts.
  shared_memory,     ///< Memory that is shared by IPC.
  event_boards,      ///< The boards of events that are shared by IPC.
  app_reservations,  ///< The program's own reservations.
  heaps,             ///< Each context's heap.
  heap,              ///< One heap's slabs.
  guards,            ///< Each context's guard pages.
  arena,             ///< One arena's free addresses.
  building_event,
  building_stream,  ///< Also nested: a stream's capture may need its origin's.
  building_other,
  building_context,

  // Tables that call the driver or another table, and rebuild nothing.
  pacers,              ///< Each context's pacer.
  pacer,               ///< The launches that one pacer is timing.
  updates,             ///< The changes that threads have made to tensors, with no optimiser.
  in_place,            ///< The changes to older tensors.
  try_blocks,          ///< The entries to Python's blocks that catch errors.
  blocks,              ///< PyTorch's blocks of memory.
  task_errors,         ///< The asyncio tasks' latest work, and those that are owed an error.
  collectives,         ///< The communicators' latest work, and whether any was lost.
  markers,             ///< The launch logs that have markers.
  launch_log,          ///< One stream's log.
  event_times,         ///< The times of finished events.
  captures,            ///< The open captures.
  contexts,            ///< The list of contexts.
  context,             ///< One context's references and peers.
  context_storage,     ///< What libraries store in contexts.
  graph_parts,         ///< Nodes and child graphs, by driver handle.
  loaded_code,         ///< The list of loaded code.
  allocations,         ///< The index of allocations.
  mappings,            ///< The mappings of device memory.
  physical_memory,     ///< Physical memory and its descriptors.
  host_registrations,  ///< The host memory that is registered.
  uncarried,           ///< State that blocks recovery.
  registry,            ///< The objects of one kind, by app handle.
  queuers,             ///< The threads that have queued work.
  kernel_killers,      ///< Each device's kernel killer.
  host_work,           ///< Host functions that have yet to run.
  audiences,           ///< Who is calling, for each stack.
  reserving,           ///< Held while the driver may have mapped a range that is not listed yet.
  export_tables,       ///< The redirected tables of private functions.
  repeats,             ///< Events that are only counted.

  // Plain data.
  tracker,               ///< All marks of lost work.
  attempt_scopes,        ///< The open attempts.
  written_values,        ///< What queued work is to write.
  context_progress,      ///< A context's list of timelines.
  timeline,              ///< A stream's dependencies.
  event_progress,        ///< An event's position.
  stream_locks,          ///< Who is queueing on each stream.
  timings,               ///< A kernel's times.
  deadline_limits,       ///< The deadlines for all threads, and those of tasks.
  verdict,               ///< The launch that a deadline ended.
  kernel_cache,          ///< A kernel's last function.
  kernel_names,          ///< The names that outlive their kernels.
  constants,             ///< The constants, by address.
  dropped_variables,     ///< Variables' memory that is waiting to be freed.
  graphs,                ///< Each graph's contexts and last use.
  graph_blockers,        ///< What graphs hold that can't be carried.
  unowned_graph_memory,  ///< Graph memory that has outlived its graph.
  recaptures,            ///< Graphs that are being captured again.
  marker_words,          ///< The words of pinned memory that are not in use.
  launch_holds,          ///< What a graph's launch keeps alive.
  user_objects,          ///< User objects' references.
  user_destructors,      ///< Their destructors that are due.
  shown_arrays,          ///< Driver handles of arrays that the program has seen.
  settings,              ///< Attributes that are set again after a switch.
  budget,                ///< The memory that --memory-limit has counted.
  handles,               ///< The values in use as app handles.
  thunks,                ///< Entry points for calls that the table lacks.
  call_stacks,           ///< The stacks of traced launches.
  python_lines,          ///< The lines of Python that have launched.
  symbols,               ///< Names and lines of code.
  reachable,             ///< The pointers that a capture has found.
  cublas_locks,          ///< The threads that have had an error inside cuBLAS.
  table_callers,         ///< Where static runtimes lie.
  symbol_files,          ///< Loaded files' symbol tables.
  pytorch_failure,       ///< Why PyTorch's hooks don't work.
  journal,               ///< The events so far.
  listeners,             ///< Subscribers, and the events that wait for them.
  gate_threads,          ///< The threads that pass the call gate.
  instances,             ///< The loaded instances.
  event_slots,           ///< The free places on this process's board of events.
  descriptor_service,    ///< The descriptors on offer to other processes.

  // The driver calls the libc hooks from anywhere, and they take these.
  thread_destructors,  ///< An instance's destructors of thread-specific data.
  assert_messages,     ///< What the driver is printing of a failed assert.
  debuggers,           ///< The objects that record faults, and their answers.
  reservations,        ///< The reserved ranges of addresses.
  held_by_fork,        ///< Each instance's resources, and private descriptors. A fork takes all.

  count,
};

/// Only the sanitizers' builds call these. The first ends the process if the thread may not take that lock.
void check_lock_order(LockKind kind);
void count_lock(LockKind kind, int change);

}  // namespace unstick
