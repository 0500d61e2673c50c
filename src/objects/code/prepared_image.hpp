#pragma once

#include "image/cubin.hpp"
#include "objects/code/image.hpp"

namespace unstick::objects {

/// An image, made ready for GPUs of one architecture to have its `__device__` variables placed by unstick.
struct PreparedImage {
  /// A context of that architecture must be current, since PTX is compiled here, with `jit`, if it may have
  /// state. Throws `driver::Failure` only for a sticky error or a lack of memory.
  PreparedImage(const Image& image, unsigned gpu_architecture, JitOptions& jit);

  /// Whether each context needs a load of its own. All contexts share a managed variable, so code that has
  /// one is loaded once.
  bool has_state() const { return state.managed.empty() && (!cubin.empty() || !state.constants.empty()); }

  const unsigned architecture;
  ptx::CubinState state;
  std::string cubin;  ///< To be loaded in place of the image, unless empty.
  bool is_compiled = false;
  std::string why_unread;  ///< If this is set, the image may have any state at all.
};

/// Whether the call that failed might succeed later, after a recovery or with more room.
inline bool may_pass(const driver::Failure& failure) {
  return driver::is_sticky(failure.code()) || failure.code() == CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace unstick::objects
