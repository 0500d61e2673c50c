#pragma once

#include "diagnose/refusal.hpp"
#include "objects/core/launch_log.hpp"

namespace unstick::objects {

/// What it takes to make a launch again, beyond its `Launch`.
struct LaunchDetails {
  std::weak_ptr<Code> code;
  const Kernel* kernel;  ///< Lives as long as the code.
  const Context* context;
  unsigned shared_bytes;
  report::Shape cluster;
  bool is_cooperative;
  std::string arguments;  ///< Laid out as the kernel's parameters are.
};

}  // namespace unstick::objects

namespace unstick::diagnose {

/// Null without `--capture`, and if the arguments can't be read.
std::shared_ptr<const objects::LaunchDetails> details_of(const objects::Function& function,
                                                         const objects::Context* context,
                                                         const Attempted& launch, void** parameters,
                                                         void** extra);

}  // namespace unstick::diagnose
