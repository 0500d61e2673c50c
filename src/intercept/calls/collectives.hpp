#pragma once

#include "intercept/calls/launching.hpp"
#include "lost_work/collectives.hpp"
#include "objects/memory/physical.hpp"

/// Launches that other processes take part in: NCCL's, and those of any kernel that is given both another
/// process's memory and memory that this one has shared, as a hand-written all-reduce is.
namespace unstick::intercept {

inline bool may_be_collective(const objects::Kernel& kernel) {
  return kernel.is_collective || objects::Physical::is_shared_both_ways();
}

std::optional<lost_work::collectives::Communicator> communicator_of(const objects::Kernel& kernel,
                                                                    const KernelLaunch& launch);

/// Calls `launch`, unless the communicator is broken, or the other ranks would be sent the results of lost
/// work.
CUresult launch_collective(Site& site, objects::Stream& stream,
                           lost_work::collectives::Communicator communicator, FunctionRef<CUresult()> launch);

}  // namespace unstick::intercept
