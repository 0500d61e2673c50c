#pragma once

#include "objects/code/function.hpp"
#include "report/event.hpp"

/// Why the driver has refused a launch, in numbers, and what would fit.
namespace unstick::diagnose {

struct Attempted : report::Demand {
  bool is_cooperative = false;
  report::Shape cluster{};  ///< All 0 unless the launch itself gave one.
  std::span<const CUlaunchAttribute> attributes = {};
};

/// The errors by which the driver says that it has nothing that this GPU can run.
constexpr bool means_no_code(CUresult result) {
  return result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
}

/// The most registers that each thread of such a block may have.
unsigned registers_for(uint64_t threads, CUdevice device);

/// `function` is null for code that unstick never saw loaded.
report::Refusal explain_refusal(CUresult result, const Attempted& launch, objects::Function* function,
                                objects::Context& context);

/// `image` may be null.
report::Refusal explain_no_code(CUresult result, const objects::Image* image, CUdevice device);

}  // namespace unstick::diagnose
