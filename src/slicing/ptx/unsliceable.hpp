#pragma once

#include <stdexcept>
#include <string>

namespace unstick::ptx {

/// Rewriting this kernel might change its meaning. `what()` is a clause for the user, like "it calls a
/// function through a pointer".
struct Unsliceable : std::runtime_error {
  enum class Cause { device_launch, indirect_call, other };

  explicit Unsliceable(const std::string& reason, Cause why = Cause::other)
      : std::runtime_error(reason), cause(why) {}

  Cause cause;
};

}  // namespace unstick::ptx
