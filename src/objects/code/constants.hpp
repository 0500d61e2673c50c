#pragma once

#include "objects/code/constant.hpp"
#include "objects/core/recovery_blocker.hpp"
#include "objects/core/thread.hpp"
#include "support/bytes.hpp"

/// All the `__constant__` variables whose addresses the program may hold, by those addresses.
///
/// A constant moves at each switch, so every address that the program has had for one stays listed, and is
/// translated in copies and in launch arguments. A kernel or a graph that is given such an address may write
/// there, so the constant is mirrored behind that work too.
namespace unstick::objects::constants {

/// The driver has just given the program this constant's address.
void note(Code& code, Context& context, const char* name, Range range);

namespace detail {
/// No address of a constant, present or past, lies outside these.
inline std::atomic<uint64_t> lowest = ~uint64_t{0};
inline std::atomic<uint64_t> highest = 0;
inline std::atomic<bool> any_exposed = false;

Constant* look_up(uint64_t& address);
void follow(Stream& stream, bool is_graph);
}  // namespace detail

inline bool any() { return detail::highest.load(std::memory_order_relaxed) != 0; }

/// The constant that `address` points into or just past, if any. An address from an earlier instance is
/// brought up to date.
inline Constant* resolve(uint64_t& address) {
  const bool is_near = address >= detail::lowest.load(std::memory_order_relaxed) &&
                       address < detail::highest.load(std::memory_order_relaxed);
  return is_near ? detail::look_up(address) : nullptr;
}

/// False if `resolve` would find nothing for any word of these bytes.
inline bool may_be_among(const void* bytes, size_t size) {
  const uint64_t lowest = detail::lowest.load(std::memory_order_relaxed);
  const uint64_t span = detail::highest.load(std::memory_order_relaxed) - lowest;
  bool is_near = false;
  for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t))
    is_near |= load_unaligned<uint64_t>(static_cast<const char*>(bytes) + at) - lowest < span;
  return is_near;
}

/// As `resolve`, for an address that is given to a kernel, a graph or a batch, any of which may write there.
uint64_t resolve_written(uint64_t address);

/// Mirrors the constants that the work which this thread has just queued may write.
inline void follow_writes(Stream& stream, bool is_graph) {
  if (detail::any_exposed.load(std::memory_order_relaxed)) [[unlikely]] {
    detail::follow(stream, is_graph);
  }
}

/// If `address` points into a constant, the form of the address that `resolve` will know after a switch.
uint64_t lasting(uint64_t address);

/// Adds every address that the program has had for a constant.
void list_stale(std::vector<StaleAddress>& into);

/// The constants whose values would be lost.
RecoveryBlockers blockers();

std::vector<std::shared_ptr<Constant>> all();
void forget(const Code& code);
void forget(const Context& context);

/// The current instance's addresses that the program holds. Nothing else may ever be given them.
std::vector<Range> held_addresses();

void restore();

}  // namespace unstick::objects::constants
