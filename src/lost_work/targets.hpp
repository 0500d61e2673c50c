#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "lost_work/blocks.hpp"
#include "objects/code/function.hpp"

/// Which of PyTorch's blocks an operation changes. No CUDA calls.
///
/// PyTorch says so for its own operations. For a kernel from outside it, such as Triton's, each pointer that
/// the kernel is given stands for a change. After a fault, python/hooks leaves out those that it only reads.
namespace unstick::lost_work {

struct Target {
  /// A block's start; or for a foreign kernel any address, whose block is looked up when it is needed.
  uint64_t address = 0;
  /// Of the block, since a later one may get its address. A foreign kernel's must be from before this.
  objects::Tick born = 0;
  unsigned parameter = 0;
};

struct Targets {
  /// Those blocks that are older: see `blocks::for_each_older`.
  void set_older(std::span<const uint64_t> starts);

  /// For a launch whose arguments the driver has read, and the blocks from before `time`.
  void set_given(const objects::Kernel& foreign, void** parameters, void** extra, objects::Tick time);

  /// Of the addresses, and of how they were given.
  uint64_t hash() const;

  /// Whether `later`, which has the same hash, is of new blocks alone.
  bool are_replaced_by(const Targets& later) const;

  std::vector<Target> all;
  const std::string* kernel = nullptr;  ///< Null for PyTorch's own operations.
};

/// For one search, in which it reads each foreign kernel's name once.
class TargetFinder {
 public:
  /// The start of the block, if that is still there and may have been written.
  std::optional<uint64_t> start_of(const Target& target, const std::string* kernel);

  bool is_any_left(const Targets& targets);

  /// By the kernel's C++ name.
  bool is_const(const std::string& kernel, unsigned parameter);

 private:
  std::map<const std::string*, std::vector<std::string>> parameter_types_;
};

}  // namespace unstick::lost_work
