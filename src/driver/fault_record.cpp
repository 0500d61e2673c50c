#include "driver/fault_record.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "driver/api.hpp"
#include "driver/imports.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver::fault_record {
namespace {

using report::Cause;

constexpr unsigned nvidia_ioctls = 'F';
constexpr unsigned control_ioctl = 0x2a;
constexpr unsigned allocate_ioctl = 0x2b;
constexpr uint32_t debugger_class = 0x83de;
constexpr uint32_t read_all_sm_error_states = 0x83de030c;
constexpr uint32_t read_mmu_fault_info = 0x83de0328;

/// How both forms of the request to make an object begin.
struct Allocate {
  uint32_t client, parent, object, kind;
};

struct Control {
  uint32_t client, object, command, flags;
  void* parameters;
  uint32_t size, status;
};

struct MmuFaults {
  struct Entry {
    uint64_t address;
    uint32_t cause, access;
  };
  std::array<Entry, 4> entries;
  uint32_t count;
};

struct SmErrors {
  struct State {
    uint32_t global_error, warp_error;
    std::array<uint32_t, 10> rest;
  };
  uint32_t channel, count;
  std::array<State, 100> states;
};

struct Debugger {
  uint64_t made_by;  ///< An address in the instance's code.
  int descriptor;
  uint32_t client, object;

  bool operator==(const Debugger&) const = default;
};

/// The ends of objects are not followed: a question to one that has gone just fails.
struct Debuggers {
  static constexpr size_t most = 64;

  Mutex<LockKind::debuggers> mutex;
  std::deque<Debugger> latest;
  std::map<uint64_t, Cause> causes;  ///< By an address in the instance's code.
};

/// These values were measured on sm_90.
Cause cause_of(uint32_t warp_error) {
  constexpr uint32_t out_of_range = 0xe;
  if ((warp_error & 0xffffU) != out_of_range) return Cause::unknown;
  switch (warp_error >> 24U & 0xfU) {
    case 0x2:
      return Cause::local_memory;
    case 0x3:
      return Cause::stack_overflow;
    case 0xc:
      return Cause::shared_memory;
    default:
      return Cause::unknown;
  }
}

/// The instance clears these errors once it has read them.
void record_answer(const Control& answer, uint64_t asked_by) {
  if (answer.command != read_all_sm_error_states || answer.status != 0 || answer.size < sizeof(SmErrors))
    return;
  const auto& errors = *static_cast<const SmErrors*>(answer.parameters);
  for (const SmErrors::State& each :
       std::span(errors.states).first(std::min<size_t>(errors.count, errors.states.size()))) {
    if (cause_of(each.warp_error) == Cause::unknown) continue;
    auto& debuggers = immortal<Debuggers>();
    const std::lock_guard lock(debuggers.mutex);
    debuggers.causes[asked_by] = cause_of(each.warp_error);
  }
}

int watched_ioctl(int descriptor, unsigned long request, void* argument) noexcept {
  const int result = ioctl(descriptor, request, argument);
  if (result != 0 || _IOC_TYPE(request) != nvidia_ioctls) return result;
  const uint64_t caller = address_of(__builtin_return_address(0));
  if (_IOC_NR(request) == control_ioctl && _IOC_SIZE(request) == sizeof(Control))
    record_answer(*static_cast<const Control*>(argument), caller);
  if (_IOC_NR(request) != allocate_ioctl || _IOC_SIZE(request) < sizeof(Allocate)) return result;
  const auto& made = *static_cast<const Allocate*>(argument);
  if (made.kind != debugger_class) return result;
  const Debugger debugger{caller, descriptor, made.client, made.object};
  auto& debuggers = immortal<Debuggers>();
  const std::lock_guard lock(debuggers.mutex);
  std::erase(debuggers.latest, debugger);
  if (debuggers.latest.size() == Debuggers::most) debuggers.latest.pop_front();
  debuggers.latest.push_back(debugger);
  return result;
}

/// Atomics and the accesses that have no name yet count as writes.
bool is_write(uint32_t access) {
  constexpr uint32_t read = 0, prefetch = 3;
  return access != read && access != prefetch;
}

}  // namespace

void watch(void* library, Range code) {
  const Import hook{"ioctl", watched_ioctl};
  rebind(library, {&hook, 1});
  // An unloaded instance may have had these addresses, and its descriptors may now be the program's.
  auto& debuggers = immortal<Debuggers>();
  const std::lock_guard lock(debuggers.mutex);
  std::erase_if(debuggers.latest, [&](const Debugger& each) { return code.contains(each.made_by); });
  std::erase_if(debuggers.causes, [&](const auto& each) { return code.contains(each.first); });
}

Record read(Range code) {
  Record found;
  auto& debuggers = immortal<Debuggers>();
  const std::lock_guard lock(debuggers.mutex);
  for (const Debugger& each : debuggers.latest) {
    if (!code.contains(each.made_by)) continue;
    MmuFaults faults{};
    Control question{each.client, each.object, read_mmu_fault_info, 0, &faults, sizeof faults, 0};
    if (ioctl(each.descriptor, _IOWR(nvidia_ioctls, control_ioctl, Control), &question) != 0 ||
        question.status != 0 || faults.count > faults.entries.size())
      continue;
    found.is_answered = true;
    for (const MmuFaults::Entry& fault : std::span(faults.entries).first(faults.count))
      found.accesses.push_back({fault.address, is_write(fault.access)});
  }
  for (const auto& [asked_by, cause] : debuggers.causes) {
    if (code.contains(asked_by)) found.cause = cause;
  }
  return found;
}

}  // namespace unstick::driver::fault_record
