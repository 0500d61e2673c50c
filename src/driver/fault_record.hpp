#pragma once

#include <vector>

#include "report/event.hpp"
#include "support/free_ranges.hpp"

/// The kernel driver records the address of an illegal access, on a debugger object that an instance makes
/// for each context. unstick watches the instance's `ioctl` calls to learn those objects' handles, and after
/// a fault asks them one read-only question. It also watches the answer to the instance's own question about
/// each multiprocessor's error. The layouts are those of NVIDIA's open-gpu-kernel-modules: `nvos.h`,
/// `ctrl83dedebug.h` and `dev_fault.h`.
///
/// An instance is known here by the range of its code.
namespace unstick::driver::fault_record {

struct Access {
  uint64_t address;  ///< Rounded down to 4 KiB.
  bool is_write;
};

struct Record {
  bool is_answered = false;      ///< Some sandboxes won't answer.
  std::vector<Access> accesses;  ///< To global memory.
  report::Cause cause =
      report::Cause::unknown;  ///< Of an access that left a block's or a thread's own memory.
};

/// Before the instance starts. Throws `Failure`.
void watch(void* library, Range code);

Record read(Range code);

}  // namespace unstick::driver::fault_record
