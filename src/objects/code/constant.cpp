#include "objects/code/constant.hpp"

#include <cstring>

#include "objects/memory/host_memory.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {

size_t Constant::flag_offset() const { return round_up(size_, sizeof(uint32_t)); }

bool Constant::is_primed() const {
  return mirror_ != nullptr && *reinterpret_cast<const volatile uint32_t*>(mirror_ + flag_offset()) != 0;
}

void Constant::copy_out(Range written, CUstream driver_stream) {
  if (mirror_ == nullptr) {
    const driver::RelaxedCapture relaxed;
    mirror_ = static_cast<char*>(host_memory::allocate_own(context_, flag_offset() + sizeof(uint32_t)));
    std::memset(mirror_ + flag_offset(), 0, sizeof(uint32_t));
  }
  if (is_primed()) {
    const size_t size = std::min<size_t>(written.size, range().end() - written.start);
    DRIVER(cuMemcpyDtoHAsync_v2)
        .or_throw(mirror_ + (written.start - address_), written.start, size, driver_stream);
  } else {
    DRIVER(cuMemcpyDtoHAsync_v2).or_throw(mirror_, address_, size_, driver_stream);
    DRIVER(cuMemsetD32Async).or_throw(address_of(mirror_ + flag_offset()), 1, 1, driver_stream);
  }
}

void Constant::mirror(Range written, CUstream driver_stream) {
  const std::lock_guard lock(mutex_);
  try {
    copy_out(written, driver_stream);
  } catch (const driver::Failure& failure) {
    // After a fault the write counts as lost work, and so will be reported.
    if (!driver::is_sticky(failure.code())) is_lost_ = true;
  }
}

std::string_view Constant::mirrored() {
  const std::lock_guard lock(mutex_);
  return is_primed() ? std::string_view(mirror_, size_) : std::string_view();
}

void Constant::restore() {
  const driver::ScopedContext scope(context_.driver_handle());
  const uint64_t address = address_ = code_.find_variable(context_, name_.c_str()).value().start;
  is_lost_ = false;
  const std::lock_guard lock(mutex_);
  if (!is_primed()) return;
  DRIVER(cuMemcpyHtoD_v2).or_throw(address, mirror_, size_);
  DRIVER(cuStreamSynchronize).or_throw(CU_STREAM_LEGACY);
}

void Constant::release_mirror() {
  const std::lock_guard lock(mutex_);
  if (mirror_ == nullptr) return;
  const driver::RelaxedCapture relaxed;
  host_memory::free_own(context_, std::exchange(mirror_, nullptr), flag_offset() + sizeof(uint32_t));
}

}  // namespace unstick::objects
