// As much of NVIDIA's kernel driver as keeps the address of each client's fault.

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "board/board.hpp"

namespace sim::board {
namespace {

struct Control {
  uint32_t client, object, command, flags;
  char* parameters;
  uint32_t size, status;
};

struct Fault {
  uint64_t address;
  uint32_t type, access;
};

constexpr size_t answer_size = 72, count_offset = 64;

// Only the latest fault is kept: its client above, and the page and the kind of access below.
constexpr auto unordered = std::memory_order_relaxed;
std::atomic<int64_t> faulted_client = -1;
std::atomic<uint64_t> faulted_access = 0;
std::atomic<bool> is_refusing = false;

void answer(Control& question) {
  constexpr uint32_t not_supported = 0x56;
  const bool is_known = question.command == 0x83de0328 && question.size == answer_size;
  question.status = is_known && !is_refusing.load(unordered) ? 0 : not_supported;
  if (question.status != 0) return;
  const uint64_t access = faulted_access.load(unordered);
  const Fault fault{access & ~uint64_t{1}, 0, static_cast<uint32_t>(access & 1)};
  const uint32_t count = faulted_client.load(unordered) == question.client ? 1 : 0;
  std::memcpy(question.parameters, &fault, sizeof fault);
  std::memcpy(question.parameters + count_offset, &count, sizeof count);
}

}  // namespace

void refuse_questions() { is_refusing.store(true, unordered); }

void record_fault(uint32_t client, uint64_t address, bool is_write) {
  faulted_access.store(address / 4096 * 4096 + (is_write ? 1 : 0), unordered);
  faulted_client.store(client, unordered);
}

}  // namespace sim::board

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (descriptor != sim::board::kernel_driver)
    return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
  if (request == _IOWR('F', 0x2a, sim::board::Control))
    sim::board::answer(*static_cast<sim::board::Control*>(argument));
  return 0;
}
