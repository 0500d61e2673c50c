#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

/// The one thing that all loaded copies of the simulated driver share, as real copies share the card.
/// Tests script the driver through it. Errors are `CUresult` values.
///
/// So that a command can be scripted too, SIM_MPS=1 and SIM_WATCHDOG=1 set those attributes of the devices,
/// and SIM_VERSION=12040 the version of CUDA that the driver claims. SIM_DECOMPRESS=1 adds a decompression
/// engine.
#pragma GCC visibility push(default)
namespace sim::board {

/// Work that nothing waits for runs once more than `items` are queued. At 0 it runs as it is queued, and
/// the call after it is the first to see its fault.
/// To whoever watches the GPU's progress by the clock, work that is put off looks hung.
void set_lag(size_t items);

/// With a seed other than 0, streams finish in a random order, and not in the order their work was queued.
void set_schedule_seed(unsigned seed);

/// Each device has 1 GiB, unless this is called first. Pages that are never touched cost nothing.
void set_device_memory(size_t bytes);

/// Each context, of any copy, then takes so much of every device's memory. At first they take none.
void set_context_memory(size_t bytes);

/// No failure or fault is for the calls of threads with this name, nor do they count. It must outlive them.
void spare_threads_named(const char* name);

/// The `nth` driver call from now, counting from 1, does nothing and returns `error`.
void fail_call(uint64_t nth, int error);

/// The same for the next `calls` calls whose exported name starts with `name`.
void fail_next(std::string_view name, int error, uint64_t calls = 1);

/// That call runs `meanwhile` just before it returns, as if its thread were held up there. With an `error`,
/// the call has done nothing.
void hold_next(std::string_view name, std::function<void()> meanwhile, int error = 0);

/// The copy that gets the `nth` call from now has faulted just before it.
void fault_at_call(uint64_t nth, int error);

inline void raise(int error) { fault_at_call(1, error); }

/// Cancels the failures and faults that are still to come, and says whether there were any.
bool disarm();

/// The kernel driver answers no questions about faults, as in some sandboxes. It never does in a program that
/// doesn't link to the board.
void refuse_questions();

enum class Live {
  start,
  copy,
  context,
  module,
  object,
  running_kernel,
  unfinished_kernel,
  part_wave,
  allocation,
  host_range,
  reservation,
  mapping
};

/// How many there are, in all copies together. A copy counts from its `cuInit` until it is unloaded,
/// which takes its objects along; its start counts for ever. Only a kernel that takes time counts as running.
/// A launch whose last wave is not full counts for ever too.
int64_t count(Live kind);

/// `observer` is shown the name of each parameter of each kernel that is launched. It may not call the
/// driver.
void observe_parameters(void (*observer)(std::string_view name));

// The rest is the driver's side.

struct Verdict {
  int failure = 0;
  int fault = 0;
  std::function<void()> meanwhile = nullptr;
};

Verdict begin_call(std::string_view name);
void show_parameter(std::string_view name);

/// A copy asks for a debugger object by `ioctl` on this descriptor, and its client's number is the copy's
/// own.
constexpr int kernel_driver = 0x7fff'0000;
void record_fault(uint32_t client, uint64_t address, bool is_write);

size_t lag();
unsigned schedule_seed();
size_t device_memory();
size_t memory_of_contexts();

/// Returns the count before the change.
int64_t add(Live kind, int64_t change);

}  // namespace sim::board
#pragma GCC visibility pop
