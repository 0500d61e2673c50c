// Undocumented: the driver backs a reservation with an inaccessible host mapping of the same addresses. An
// instance reads /proc/self/maps when it starts, and never grants what it saw there. So later instances are
// shown that file without these ranges, and given the existing mapping when they ask for theirs.
// Where host memory is mapped for the CPU, an instance replaces that part, and puts it back when it unmaps.

#include "driver/reservation.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <thread>
#include <vector>

#include "driver/call.hpp"
#include "support/files.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver::reservation {
namespace {

struct Made {
  Mutex<LockKind::reserving> making;  // Held while the driver may have mapped a range that is not listed yet.
  Mutex<LockKind::reservations> mutex;  // For the list.
  std::vector<Range> ranges;
};

thread_local Range being_repeated;
thread_local bool is_starting = false;
thread_local int keeping_host_access = 0;

std::string other_mappings(const char* path) {
  // An instance may hold a lock of its own here that `make` needs once it is current. So only an instance
  // that is starting waits, and it polls, or a checker of lock order would see a cycle.
  std::unique_lock no_making(immortal<Made>().making, std::defer_lock);
  while (is_starting && !no_making.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::istringstream lines(read_file(path));
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    char* dash = nullptr;
    const uint64_t start = std::strtoull(line.c_str(), &dash, 16);
    if (!overlaps_any({start, std::strtoull(dash + 1, nullptr, 16) - start})) kept += line + '\n';
  }
  return kept;
}

}  // namespace

Range make(Range wanted) {
  auto& made = immortal<Made>();
  const std::lock_guard making(made.making);
  CUdeviceptr start = 0;
  DRIVER(cuMemAddressReserve).or_throw(&start, wanted.size, 0, wanted.start, 0);
  const std::lock_guard lock(made.mutex);
  return made.ranges.emplace_back(Range{start, wanted.size});
}

std::vector<Range> all() {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  return made.ranges;
}

Starting::Starting() { is_starting = true; }
Starting::~Starting() { is_starting = false; }

KeepHostAccess::KeepHostAccess() { ++keeping_host_access; }
KeepHostAccess::~KeepHostAccess() { --keeping_host_access; }

void repeat_in(const Instance& instance, Range range) {
  CUdeviceptr start = 0;
  being_repeated = range;
  const CUresult result = DRIVER(cuMemAddressReserve).in(instance)(&start, range.size, 0, range.start, 0);
  being_repeated = {};
  if (result == CUDA_SUCCESS && start == range.start) return;
  if (result == CUDA_SUCCESS) end_in(instance, {start, range.size});
  throw Failure(result != CUDA_SUCCESS ? result : CUDA_ERROR_OUT_OF_MEMORY,
                "the addresses of the program's memory could not be had again");
}

void end_in(const Instance& instance, Range range) {
  DRIVER(cuMemAddressFree).in(instance)(range.start, range.size);
}

FILE* open_file(const char* path, const char* mode) {
  if (std::strcmp(path, "/proc/self/maps") != 0) return std::fopen(path, mode);
  try {
    const std::string text = other_mappings(path);
    FILE* shown = fdopen(memfd_create("unstick-maps", MFD_CLOEXEC), "w+");
    if (shown == nullptr) return nullptr;
    std::fwrite(text.data(), 1, text.size(), shown);
    std::rewind(shown);
    return shown;
  } catch (const std::exception&) {
    return nullptr;
  }
}

bool is_being_repeated(Range range) {
  return range.size != 0 && range.start == being_repeated.start && range.size == being_repeated.size;
}

bool must_stay_accessible(Range range, int protection) {
  return keeping_host_access > 0 && protection == PROT_NONE && overlaps_any(range);
}

bool overlaps_any(Range range) {
  auto& made = immortal<Made>();
  const std::lock_guard lock(made.mutex);
  return std::any_of(made.ranges.begin(), made.ranges.end(),
                     [&](Range each) { return each.start < range.end() && range.start < each.end(); });
}

}  // namespace unstick::driver::reservation
