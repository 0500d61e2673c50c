#pragma once

#include <optional>

#include "objects/core/budget.hpp"
#include "objects/core/context.hpp"
#include "objects/core/launch_log.hpp"
#include "objects/memory/heap.hpp"

/// The index of the program's allocations from unstick's heaps and pools, by address. The driver knows only
/// the pages behind them, so questions about one allocation are answered from here.
///
/// A free that must wait for the GPU has two steps: `withdraw` takes the allocation from the program, and
/// `reclaim` returns the memory to its heap once the context's work has finished.
namespace unstick::objects {
class Pool;
}

namespace unstick::objects::allocations {

struct Allocation {
  Range range;
  Context* context = nullptr;  ///< Null for a pool's, and for graph memory.
  Heap* heap = nullptr;        ///< Null in those cases too, and for borrowed memory.
  std::shared_ptr<Pool> pool = nullptr;
  CUdevice pool_device = 0;
  budget::Charge charge = nullptr;
  bool on_device = true;
  bool is_variable = false;  ///< Of a module, and not the program's to free.
  unsigned host_flags = 0;
  bool sync_memops = false;
  uint64_t id = 0;
  Tick made_at = now();
  uint64_t withdrawal = 0;
  std::optional<CUdevice> graph_device = std::nullopt;  ///< Set for a block of graph memory.
  const CallStack* callers = nullptr;  ///< Of `cuMemAlloc`. They show whether a framework divides the buffer.

  CUdevice device() const;

  /// True for a variable, and for another process's memory: the program may use those, but not free them.
  bool is_borrowed() const { return heap == nullptr && !pool && !graph_device; }
};

/// Says which addresses belong to the heaps, whether or not they are allocated.
void claim(Range range);
void disclaim(uint64_t start);

struct Place {
  bool is_claimed = false;
  std::optional<Allocation> allocation;
};
Place locate(uint64_t address);

/// Allocates `wanted.range.size` bytes from `wanted.heap`, within the budget if that is on a device.
uint64_t make(Allocation wanted);

/// For an allocation whose memory the caller finds and gives back. Replaces any that has the same start.
void add(Allocation made);
std::optional<Allocation> remove(uint64_t start);

/// For an allocation that no work can be using.
void free_now(uint64_t start);

/// Takes the allocation back from the program. Its memory is kept until `reclaim`.
void withdraw(uint64_t start);

/// Undoes `withdraw`. False if another thread has reclaimed the memory in the meantime.
bool give_back(const Allocation& withdrawn);

/// Frees what was withdrawn from a context, if that is safe now: `finish` must wait for its work.
CUresult reclaim(Context& context, FunctionRef<CUresult(bool any_pinned)> finish);

bool any_withdrawn(const Context& context);

void set_sync_memops(uint64_t address, bool value);
void forget(const Context& context);

namespace detail {
inline std::atomic<uint64_t> frees = 0;
}

/// How many allocations the program has freed so far.
inline uint64_t frees() { return detail::frees.load(std::memory_order_relaxed); }

/// The buffer at `address`, if that had been freed when `frees` returned `frees_by_then`. Only the last few
/// thousand frees are known.
std::optional<Range> freed_at(uint64_t address, uint64_t frees_by_then);

/// Both are in order of address. `visit` may not use the index.
std::vector<Allocation> all();
void for_each(FunctionRef<void(const Allocation&)> visit);

struct Totals {
  uint64_t buffers = 0;
  uint64_t bytes = 0;
};
Totals on_devices();

}  // namespace unstick::objects::allocations
