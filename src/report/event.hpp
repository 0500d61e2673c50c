#pragma once

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "report/rank.hpp"

namespace unstick::report {

using Shape = std::array<unsigned, 3>;

/// `UINT64_MAX` if the volume would be more.
inline uint64_t volume_of(const Shape& shape) {
  uint64_t volume = 0;
  return __builtin_mul_overflow(uint64_t{shape[0]} * shape[1], shape[2], &volume) ? UINT64_MAX : volume;
}

/// The host code that made a launch. What is not known is empty, or 0.
struct Caller {
  std::string function;
  std::string file;
  int line = 0;
  std::string object;  ///< The program or library.
};

/// An argument that points to the memory that the illegal access was to, or to the buffer beside that.
struct Evidence {
  enum class Memory { freed, host, null, beside };

  unsigned parameter = 0;  ///< Counted from 0.
  bool is_whole = true;    ///< If not, the address is one word of a structure.
  uint64_t address = 0;
  Memory memory = Memory::freed;

  /// An innocent kernel often has such an argument.
  bool is_hint() const { return memory == Memory::null || memory == Memory::beside; }
};

/// Unfinished launches of one kernel in one shape.
struct Suspect {
  std::string kernel;  ///< Demangled.
  Shape grid{};
  Shape block{};
  uint64_t count = 1;
  bool in_graph = false;
  uint64_t queued_behind = 0;
  std::optional<Caller> caller = std::nullopt;
  std::vector<Evidence> evidence = {};
};

/// Why a launch was refused, or left whole.
struct Refusal {
  std::string cause;  ///< One of the words that the docs list.
  std::string reason;
  std::string fix;
};

/// What a launch asked for.
struct Demand {
  Shape grid{};
  Shape block{};
  unsigned shared_bytes = 0;
};

struct Buffer {
  uint64_t address = 0;  ///< 0 if the buffer is not mapped.
  uint64_t bytes = 0;
};

/// An illegal access, as the kernel driver recorded it.
struct Access {
  static constexpr size_t page_size = 4096;

  uint64_t address = 0;  ///< Rounded down to a page.
  bool is_write = false;
  std::optional<Buffer> beside = std::nullopt;  ///< The nearest of those that lie with a suspect's arguments.
  bool is_divided = false;                      ///< That buffer may hold many of a framework's arrays.
  std::optional<Evidence::Memory> memory = std::nullopt;  ///< Set if the page is freed, or plain host memory.

  bool is_near_null() const { return address < uint64_t{16} << 20; }
};

/// The first failed assert that the driver printed.
struct Assertion {
  std::string file;
  unsigned line = 0;
  std::string function;
  std::string condition;
  std::optional<Shape> block;
  Shape thread{};
};

/// What lies behind an illegal access.
enum class Cause { unknown, stack_overflow, local_memory, shared_memory, device_heap };
inline constexpr std::array cause_names{"", "stack_overflow", "local_memory", "shared_memory", "device_heap"};

/// The buffers that an overrun may have reached.
struct Damage {
  static constexpr size_t most_listed = 1000;

  uint64_t count = 0;
  std::vector<Buffer> listed;
};

/// What came of `--capture`.
struct Capture {
  std::string path;
  std::vector<std::string> left_out;
  std::string failure;  ///< Why there is no path.
};

struct Shortage {
  std::string call;
  bool is_pinned = false;
  std::optional<uint64_t> requested, free, limit;
  uint64_t live_buffers = 0;
  uint64_t live_bytes = 0;
  std::vector<Buffer> largest;
};

struct Event {
  enum class Kind { fault, deadline, drill, launch_refused, out_of_memory, launch_fitted, not_sliced };

  bool is_loss() const { return kind == Kind::fault || kind == Kind::deadline; }

  Kind kind = Kind::fault;
  uint64_t number = 0;  ///< The journal's.
  std::chrono::system_clock::time_point time = std::chrono::system_clock::now();
  int pid = getpid();
  std::optional<int> rank = own_rank();
  int device = 0;

  std::string error;        ///< The CUDA name.
  std::string description;  ///< The same in words.
  std::optional<std::string> kernel;
  std::optional<std::string> likely;  ///< The only kernel with evidence against it, if `kernel` is not known.
  std::vector<Suspect> suspects;
  bool suspects_complete = true;
  std::set<uint64_t> tasks;  ///< Those that may have launched the guilty kernel.
  bool traced = false;
  bool begins_tracing = false;
  std::optional<Access> access;
  std::optional<Assertion> assertion;
  Cause cause = Cause::unknown;
  Damage damage;
  Capture capture;

  bool interrupted = false;            ///< The work was ended for Ctrl-C.
  bool is_from_other_process = false;  ///< The work was ended since it waited for what another had lost.
  double deadline_ms = 0;
  bool stopped = false;   ///< The work that outlasted the deadline is off the GPU.
  std::string why_whole;  ///< Why that work was not sliced, though slicing is on.

  bool recovered = false;
  double recovery_ms = 0;
  uint64_t buffers_kept = 0;
  uint64_t bytes_kept = 0;
  std::vector<std::string> reset;  ///< What `--allow-reset` gave up.
  std::string reason;              ///< Why the fault was not recovered.
  std::string advice;

  Refusal refusal;
  std::optional<Demand> demand;
  std::string action;  ///< What was done to fit the launch.
  double ran_ms = 0;
  double slice_ms = 0;
  Shortage shortage;
  uint64_t count = 1;  ///< How often the same refusal or shortage has come so far.
};

}  // namespace unstick::report
