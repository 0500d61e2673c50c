#pragma once

#include "objects/core/context.hpp"

namespace unstick::recovery {

/// An instance that the program has left, or never reached. Ending it takes long, and needs no
/// `ExclusiveScope`.
struct RetiredInstance {
  driver::Instance* instance = nullptr;
  std::vector<std::pair<const objects::Context*, CUcontext>> contexts = {};
  std::vector<CUcontext> killers = {};
  /// Of an instance that stays loaded. They outlive its contexts, and are most of its heap.
  std::vector<CUlibrary> libraries = {};
  std::vector<Range> mappings = {};
  std::vector<CUmemGenericAllocationHandle> memory = {};
  std::vector<Range> reservations = {};
  std::vector<Range> kept_addresses = {};
  std::vector<uint64_t> shown_arrays = {};

  /// Whatever the instance may read from for as long as it is loaded.
  std::vector<std::shared_ptr<void>> images = {};

  /// Ends the program's contexts, and with them any kernel that is still running.
  void stop_work();

  /// Gives the GPU's memory back.
  void end_contexts();

  /// Gives all the rest back, too.
  void end();

  /// Each of the three methods above calls this first.
  void begin();
  bool is_retiring = false;
};

}  // namespace unstick::recovery
