#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "driver/instance.hpp"
#include "objects/core/clock.hpp"
#include "report/event.hpp"
#include "support/mutex.hpp"
#include "support/ring.hpp"

/// What each stream remembers of its launches. These are only the records: `diagnose/` keeps and reads them.
namespace unstick::objects {

class Context;
struct LaunchDetails;
struct LaunchLog;

/// A kernel or a graph; or neither, for code that unstick never saw loaded.
struct Launch {
  const std::string* kernel = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  uint64_t graph = 0;      ///< The revision of an executable graph.
  bool met_fault = false;  ///< The call itself returned the sticky error.
  uint64_t count = 1;
  Tick stamp = 0;
  uint64_t task = 0;  ///< See `lost_work::tasks`.
};

/// The words among a launch's arguments that may be pointers.
struct Pointers {
  struct Word {
    uint64_t address : 48;
    uint64_t parameter : 15;
    uint64_t is_whole : 1;
  };

  std::array<Word, 12> words;
  size_t count = 0;
  uint64_t nulls = 0;   ///< A bit for each of the first parameters that is a word of zeros.
  uint64_t frees = 0;   ///< How many allocations had been freed by then.
  bool is_cut = false;  ///< There may be more.
};

/// Return addresses, the innermost first.
using CallStack = std::vector<uintptr_t>;

/// One launch in full.
struct LaunchRecord {
  Launch launch;
  Pointers pointers;
  uint32_t start_mark = 0;  ///< The marker has come to this once the launch is free to run,
  uint32_t end_mark = 0;    ///< and to this once the launch has finished.

  bool stands_out = false;            ///< The launch is worth a mark on each side.
  bool has_begun = false;             ///< In slices, so a sticky error from the call may be its own.
  std::array<unsigned, 3> cluster{};  ///< Set for a slice,
  uint64_t first_cluster = 0;         ///< whose blocks the GPU counts from here.

  // These are set only in a PyTorch program.
  bool is_foreign = false;  ///< PyTorch did not launch the kernel, and so doesn't count its writes.
  const LaunchLog* in_order_on =
      nullptr;  ///< If set, the launch began only once this many of that log's works had ended.
  uint64_t works_before = 0;

  // The rest is for tracing.
  std::shared_ptr<const LaunchDetails> details;  ///< Only under `--capture`.
  const CallStack* callers = nullptr;
  const report::Caller* python_line = nullptr;
  const std::string* why_whole = nullptr;  ///< Why the launch was not sliced, though slicing is on.
  bool is_marked = false;                  ///< The launch has marks of its own.
  bool was_ready = false;                  ///< All the earlier work of its stream was known to have finished.
  bool may_wait = false;  ///< Between its marks the launch may wait for the host, or for an event.
  std::chrono::microseconds deadline = std::chrono::microseconds::max();
  std::chrono::steady_clock::time_point begun_at = {};   ///< Before its first mark was queued,
  std::chrono::steady_clock::time_point queued_at = {};  ///< and after its last.
};

/// A word of pinned memory, to which a stream writes how far it has come.
struct Marker {
  std::shared_ptr<std::atomic<uint32_t>> word;
  Context* context = nullptr;
  uint64_t lifetime = 0;  ///< The context's.
  driver::Generation generation = 0;
  int priority = 0;
  unsigned multiprocessors = 0;  ///< Of its device.
};

/// One stream's launch log, which may outlive the stream, as the work does.
struct LaunchLog {
  Mutex<LockKind::traced_launch> marking_mutex;  ///< Keeps a traced launch and its marks together.
  std::atomic<uint32_t> claimed_mark = 0;        ///< No later mark has been queued,
  std::atomic<uint32_t> last_mark = 0;           ///< and this one has.
  std::atomic<bool> is_mark_due = false;         ///< Before the next launch.
  std::atomic<uint64_t> last_task = 0;
  std::atomic<uint64_t> works = 0;      ///< Counted only in a PyTorch program.
  std::atomic<bool> has_waited = true;  ///< For an event, since the last traced launch.

  Mutex<LockKind::launch_log> mutex;  ///< For what follows.
  Ring<LaunchRecord> launches;  ///< Repeats of a launch, with the same pointers, are counted in one entry.
  uint64_t entries = 0;
  unsigned unmarked = 0;      ///< How many entries no mark follows.
  Ring<LaunchRecord> traced;  ///< The launches that have not been seen to finish.
  Marker marker;
};

}  // namespace unstick::objects
