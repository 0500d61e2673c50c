#pragma once

#include <vector>

#include "support/free_ranges.hpp"

/// The kernel driver records the address of an illegal access, on a debugger object that an instance makes
/// for each context. unstick watches the instance's `ioctl` calls to learn those objects' handles, and after
/// a fault asks them one read-only question. The layouts are those of NVIDIA's open-gpu-kernel-modules:
/// `nvos.h`, `ctrl83dedebug.h` and `dev_fault.h`.
///
/// An instance is known here by the range of its code.
namespace unstick::driver::fault_record {

struct Access {
  uint64_t address;  ///< Rounded down to 4 KiB.
  bool is_write;
};

/// Before the instance starts. Throws `Failure`.
void watch(void* library, Range code);

/// Empty if the kernel driver won't answer, as in some sandboxes, or if no access to global memory faulted.
std::vector<Access> read(Range code);

}  // namespace unstick::driver::fault_record
