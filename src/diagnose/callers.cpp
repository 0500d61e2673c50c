#include "diagnose/callers.hpp"

#include <unwind.h>

#include <set>
#include <unordered_map>

#include "driver/api.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/per_thread.hpp"

// The linker's marks around this library's code.
extern "C" [[gnu::visibility("hidden")]] const char own_start[] asm("__ehdr_start");
extern "C" [[gnu::visibility("hidden")]] const char own_end[] asm("__etext");

// Unwinding takes many times as long as a launch. So a thread remembers where on its stack it found each
// return address. If the thread comes back at the same depth and the addresses are all there again, so are
// the callers.
namespace unstick::diagnose {
namespace {

constexpr size_t most_frames = 40;
constexpr size_t most_stacks = 100'000;
constexpr size_t most_places_of_a_thread = 4096;
constexpr size_t most_stacks_of_a_place = 32;

struct Slot {
  const uintptr_t* place;
  uintptr_t value;

  __attribute__((no_sanitize("address", "thread"))) bool holds() const { return *place == value; }
};

struct Unwound {
  uintptr_t depth = 0;
  std::vector<Slot> slots = {};
  const objects::CallStack* callers = nullptr;

  /// The innermost first, so that no slot is read unless the frame before it leads there.
  bool is_current(uintptr_t depth_now) const {
    return depth == depth_now &&
           std::all_of(slots.begin(), slots.end(), [](Slot each) { return each.holds(); });
  }
};

struct Remembered : std::unordered_map<uintptr_t, std::vector<Unwound>> {};

struct Stacks {
  Mutex<LockKind::call_stacks> mutex;
  std::set<objects::CallStack> all;
};

struct Walk {
  Unwound& found;
  objects::CallStack frames = {};
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* opaque) {
  Walk& walk = *static_cast<Walk*>(opaque);
  const Slot slot{as_pointer<const uintptr_t*>(_Unwind_GetCFA(frame)) - 1, _Unwind_GetIP(frame)};
  if (address_of(slot.place) < walk.found.depth && walk.found.slots.empty()) return _URC_NO_REASON;
  if (slot.value == 0 || !slot.holds()) return _URC_END_OF_STACK;
  walk.found.slots.push_back(slot);
  if (slot.value < address_of(own_start) || slot.value >= address_of(own_end))
    walk.frames.push_back(slot.value);
  return walk.frames.size() < most_frames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

[[gnu::noinline]] Unwound unwind(uintptr_t depth) {
  Unwound found{depth};
  Walk walk{found};
  _Unwind_Backtrace(visit_frame, &walk);
  auto& stacks = immortal<Stacks>();
  const std::lock_guard lock(stacks.mutex);
  if (stacks.all.size() < most_stacks || stacks.all.contains(walk.frames))
    found.callers = &*stacks.all.insert(std::move(walk.frames)).first;
  return found;
}

}  // namespace

[[gnu::noinline]] const objects::CallStack* current_callers(const void* what) {
  const uintptr_t depth = address_of(__builtin_frame_address(0));
  Remembered& remembered = PerThread<Remembered>::get();
  if (remembered.size() > most_places_of_a_thread) remembered.clear();
  std::vector<Unwound>& known = remembered[depth * 31 + address_of(what)];
  for (const Unwound& each : known) {
    if (each.is_current(depth)) return each.callers;
  }
  if (known.size() == most_stacks_of_a_place) known.erase(known.begin());
  return known.emplace_back(unwind(depth)).callers;
}

}  // namespace unstick::diagnose
