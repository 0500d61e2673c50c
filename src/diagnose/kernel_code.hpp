#pragma once

#include <optional>
#include <string>

/// What a loaded kernel can do, by its cubin's tables. `kernel` is an interned name. Only under an
/// `ExclusiveScope`.
namespace unstick::diagnose::kernel_code {

/// Whether the kernel can fail an assert, and its cubin has this one's text. Nothing if that can't be told.
std::optional<bool> can_assert(const std::string& kernel, const std::string& condition);

bool calls_malloc(const std::string& kernel);

/// Whether the kernel is linked with the device runtime.
bool may_launch_kernels(const std::string& kernel);

}  // namespace unstick::diagnose::kernel_code
