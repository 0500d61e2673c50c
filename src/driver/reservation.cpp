// Undocumented: the driver backs a reservation with an inaccessible host mapping of the same addresses.
// An instance notes which addresses are mapped when it starts, and never grants those, even once they are
// free. So the host mapping is taken away while the next instance starts. The GPU's mappings stay.

#include "driver/reservation.hpp"

#include "driver/call.hpp"
#include "support/mapping.hpp"

namespace unstick::driver {
namespace {

[[noreturn]] void fail_as_taken() {
  throw Failure(CUDA_ERROR_OUT_OF_MEMORY, "the addresses of the program's memory could not be had again");
}

}  // namespace

Reservation::Reservation(Range wanted) : holder_(&current()) {
  CUdeviceptr start = 0;
  DRIVER(cuMemAddressReserve).or_throw(&start, wanted.size, 0, wanted.start, 0);
  range_ = {start, wanted.size};
}

void Reservation::hide_during(FunctionRef<void()> start_up) {
  if (holder_ == nullptr) return start_up();
  munmap(as_pointer(range_.start), range_.size);
  std::exception_ptr failure;
  try {
    start_up();
  } catch (...) {
    failure = std::current_exception();
  }
  if (Mapping restored = Mapping::placeholder(range_)) {
    restored.leave_mapped();
  } else {
    holder_ = nullptr;  // Freeing it now would unmap somebody else's pages.
    fail_as_taken();
  }
  if (failure) std::rethrow_exception(failure);
}

void Reservation::vacate() {
  if (holder_ != nullptr && DRIVER(cuMemAddressFree).in(*holder_)(range_.start, range_.size) == CUDA_SUCCESS)
    holder_ = nullptr;
}

void Reservation::occupy() {
  Reservation again(range_);
  if (again.range_.start != range_.start) {
    again.vacate();
    fail_as_taken();
  }
  *this = again;
}

}  // namespace unstick::driver
