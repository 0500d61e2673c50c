#pragma once

#include <optional>

#include "driver/loaded_code.hpp"
#include "lost_work/tracker.hpp"

/// Whom the present call's result goes to. This walks the stack and reads symbols, so it is asked only on the
/// way to an error, and at an allocation.
namespace unstick::diagnose {

enum class Audience {
  program,
  library,         ///< One of NVIDIA's, which may swallow an error.
  library_set_up,  ///< The same, making a handle or a plan that would be no good without its work.
  xla,
};

Audience current_audience();

/// Whether a library may be allocating or filling memory that it will keep.
bool is_library_setting_up();

/// Whether the caller is a framework's allocator, which only asks whether memory can be used again.
bool is_called_by_allocator();

/// Whether the caller only wants the times for `DistributedDataParallel`'s statistics.
bool is_called_by_ddp_timer();

bool is_called_by_nccl();

/// The file that holds cuBLAS, if the call is from that.
std::optional<driver::LoadedObject> calling_cublas();

/// Which part of PyTorch the call is from.
enum class Pytorch { none, allocator, other };
Pytorch calling_pytorch();

/// For a call of the program's.
lost_work::Heed current_heed();

/// While it lives, the calls of this thread are unstick's own, which checks them.
class OwnCalls {
 public:
  OwnCalls() { ++depth; }
  OwnCalls(const OwnCalls&) = delete;
  OwnCalls& operator=(const OwnCalls&) = delete;
  ~OwnCalls() { --depth; }

  static inline thread_local unsigned depth = 0;
};

}  // namespace unstick::diagnose
