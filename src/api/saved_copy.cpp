#include "api/saved_copy.hpp"

#include <fmt/core.h>

#include "api/protection.hpp"
#include "driver/call_gate.hpp"
#include "objects/memory/allocations.hpp"
#include "recovery/runtime.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::api {
namespace {

size_t room_for(Range buffer) { return round_up(buffer.size, objects::Heap::alignment); }

/// 0 for memory that is not from one of unstick's heaps.
uint64_t allocation_of(Range buffer) {
  const auto allocation = objects::allocations::locate(buffer.start).allocation;
  return allocation ? allocation->id : 0;
}

/// Empty if nothing is wrong.
std::string what_is_wrong(Range buffer, CUdevice device) {
  constexpr size_t beyond_any_memory = size_t{1} << 44;
  if (buffer.start == 0) return "is null";
  unsigned type = 0;
  unsigned is_managed = 0;
  int home = -1;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values{&type, &is_managed, &home};
  check(cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), buffer.start),
        "a buffer can't be examined");
  if (is_managed != 0) return "is managed memory, which can't outlive a fault";
  if (type == CU_MEMORYTYPE_HOST) return "is pinned host memory, not device memory";
  if (type != CU_MEMORYTYPE_DEVICE) return "is not device memory: it is the host's, or has been freed";
  if (home != device) return fmt::format("is on GPU {}, and the stream on GPU {}", home, device);
  // The driver checks the ends of other memory when it is copied.
  const auto allocation = objects::allocations::locate(buffer.start).allocation;
  const size_t left = allocation ? allocation->range.end() - buffer.start : beyond_any_memory;
  if (buffer.size <= left) return "";
  return fmt::format("has {} bytes, and so runs past the end of its allocation",
                     report::with_commas(buffer.size));
}

}  // namespace

SavedCopy::SavedCopy(std::span<const unstick_buffer> buffers, const AttemptStream& work_stream)
    : stream_(work_stream.stream()) {
  size_t total = 0;
  for (const unstick_buffer& each : buffers) {
    if (each.bytes == 0) continue;
    const Range buffer = buffers_.emplace_back(Range{address_of(each.data), each.bytes});
    if (const std::string wrong = what_is_wrong(buffer, work_stream.device()); !wrong.empty())
      throw invalid(fmt::format("buffer {} ({:#x}) {}", &each - buffers.data(), buffer.start, wrong));
    allocations_.push_back(allocation_of(buffer));
    total += room_for(buffer);
  }
  if (total == 0) return;
  const CUresult result = as_driver_call([&] { block_.emplace(work_stream.device(), total); }, total);
  if (result != CUDA_SUCCESS)
    throw failure_of(result, fmt::format("there is no room to save {} of buffers", report::in_units(total)));
}

SavedCopy::~SavedCopy() {
  if (!block_) return;
  {
    const driver::CallScope scope;
    block_.reset();
  }
  recovery::runtime().worker.mark_freed();
}

bool SavedCopy::is_all_there() const {
  return std::equal(buffers_.begin(), buffers_.end(), allocations_.begin(),
                    [](Range buffer, uint64_t id) { return allocation_of(buffer) == id; });
}

CUresult SavedCopy::copy(bool is_saving) const {
  uint64_t place = block_ ? block_->start() : 0;
  for (const Range each : buffers_) {
    const CUresult result = is_saving ? cuMemcpyDtoDAsync_v2(place, each.start, each.size, stream_)
                                      : cuMemcpyDtoDAsync_v2(each.start, place, each.size, stream_);
    if (result != CUDA_SUCCESS) return result;
    place += room_for(each);
  }
  return CUDA_SUCCESS;
}

}  // namespace unstick::api
