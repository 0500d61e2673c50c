#include "machine.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "footprint.hpp"
#include "memory.hpp"
#include "queue.hpp"

namespace sim {
namespace {

constexpr uintptr_t first_handle = 0x5100'0000'0000;
constexpr uintptr_t handle_step = 0x40;

struct Machine {
  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<pid_t> initialised_in = 0;
  uint32_t client = 0;
  Descriptor socket;
  std::vector<std::unique_ptr<Object>> objects;
  std::set<size_t> free_slots;
  std::vector<std::function<void()>> put_off;
  unsigned long long ids = 0;
};

Machine& machine() { return immortal<Machine>(); }

// Not in `Machine`: unloading a copy that never started must not allocate.
std::atomic<int64_t> counted_objects = 0;
std::atomic<int64_t> counted_copies = 0;

[[gnu::destructor]] void leave_board() {
  board::add(board::Live::object, -counted_objects.exchange(0));
  board::add(board::Live::copy, -counted_copies.exchange(0));
}

Descriptor bind_process_socket() {
  const std::string name = "cuda-uvmfd-0-" + std::to_string(getpid());
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(address.sun_path + 1, name.size());
  const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  Descriptor bound(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  require(bound && bind(bound.get(), reinterpret_cast<sockaddr*>(&address), length) == 0,
          CUDA_ERROR_OPERATING_SYSTEM);
  return bound;
}

CUresult perform(const board::Verdict& verdict, Needs needs, FunctionRef<void()> body) {
  if (verdict.failure != 0) return static_cast<CUresult>(verdict.failure);
  if (verdict.fault != 0) raise_fault(static_cast<CUresult>(verdict.fault));
  try {
    if (needs == Needs::health) require_health();
    body();
    for (const auto& each : std::exchange(machine().put_off, {})) each();
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    return error.code;
  }
}

}  // namespace

CUresult enter(const char* name, Needs needs, FunctionRef<void()> body) {
  // Before the lock, which a thread that the child doesn't have may hold.
  const pid_t process = machine().initialised_in;
  if (process == 0 ? needs != Needs::nothing : process != getpid()) return CUDA_ERROR_NOT_INITIALIZED;

  const std::lock_guard lock(machine().mutex);
  if (process != 0) mark_thread();
  const board::Verdict verdict = board::begin_call(name);
  const CUresult result = perform(verdict, needs, body);
  if (verdict.meanwhile) unlocked(verdict.meanwhile);
  return result;
}

void unlocked(FunctionRef<void()> body) {
  machine().mutex.unlock();
  body();
  machine().mutex.lock();
}

void block_until(FunctionRef<bool()> condition) {
  std::unique_lock held(machine().mutex, std::adopt_lock);
  machine().changed.wait(held, condition);
  held.release();
}

void note_change() { machine().changed.notify_all(); }

void locked(FunctionRef<void()> body) {
  const std::lock_guard lock(machine().mutex);
  body();
}

void before_return(std::function<void()> body) { machine().put_off.push_back(std::move(body)); }

void count(board::Live kind, int64_t change) {
  if (kind == board::Live::object) counted_objects += change;
  if (kind == board::Live::copy) counted_copies += change;
  board::add(kind, change);
}

void adopt(std::unique_ptr<Object> object) {
  auto& objects = machine().objects;
  auto& free_slots = machine().free_slots;
  const size_t slot = free_slots.empty() ? objects.size() : free_slots.extract(free_slots.begin()).value();
  if (slot == objects.size()) objects.emplace_back();
  object->handle = first_handle + slot * handle_step;
  objects[slot] = std::move(object);
}

Object* object_at(uintptr_t handle) {
  const size_t slot = (handle - first_handle) / handle_step;
  return handle % handle_step == 0 && slot < machine().objects.size() ? machine().objects[slot].get()
                                                                      : nullptr;
}

void destroy(const Object& object) {
  destroy_owned_by(object);
  const size_t slot = (object.handle - first_handle) / handle_step;
  machine().objects[slot].reset();
  machine().free_slots.insert(slot);
}

void destroy_owned_by(const Object& owner) {
  if (!owner.has_owned) return;
  for (const auto& each : machine().objects) {
    if (each && std::count(each->owners.begin(), each->owners.end(), &owner) != 0) destroy(*each);
  }
}

unsigned long long next_id() { return ++machine().ids; }

uint32_t client_number() { return machine().client; }

/// The real driver makes one for each context.
static void make_debugger(uint32_t client) {
  std::array<uint32_t, 8> request{client, 0, 1, 0x83de};
  ioctl(board::kernel_driver, _IOWR('F', 0x2b, request), request.data());
}

SIM_API cuInit(unsigned flags) {
  return enter(__func__, Needs::nothing, [&] {
    require(flags == 0);
    if (machine().initialised_in != 0) return;
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    require(visible == nullptr || *visible != '\0', CUDA_ERROR_NO_DEVICE);
    machine().socket = bind_process_socket();
    take_footprint();
    count(board::Live::copy, 1);
    // Shifts the handles, so that objects made in the same order don't get the last copy's values.
    machine().client = board::add(board::Live::start, 1);
    for (uint32_t shift = machine().client % 3; shift > 0; --shift) create<Object>({});
    make_debugger(machine().client);
    note_mapped_addresses();
    create_primary_contexts();
    machine().initialised_in = getpid();
  });
}

}  // namespace sim
