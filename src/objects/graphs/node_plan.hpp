#pragma once

#include "objects/code/function.hpp"
#include "objects/core/event.hpp"
#include "objects/memory/array.hpp"

namespace unstick::objects {

/// Finds the objects behind handles: app handles, or the current instance's driver handles.
class Owners {
 public:
  enum class Handles { app_side, driver_side };
  explicit Owners(Handles handles) : handles_(handles) {}

  /// To find an object by its driver handle takes an index of all objects, which this spares where it can.
  static Owners of_current_instance() {
    return Owners(handles_differ() ? Handles::driver_side : Handles::app_side);
  }

  template <class T>
  std::shared_ptr<T> of(typename T::Handle handle) {
    if (handle == nullptr) return nullptr;
    if (handles_ == Handles::app_side) return registry<T>().share({handle});
    auto& index = std::get<Index<T>>(indexes_);
    if (!index) {
      index.emplace();
      for (auto& each : registry<T>().all()) {
        if (each->is_built()) index->emplace(each->driver_handle(), each);
      }
    }
    const auto found = index->find(handle);
    return found != index->end() ? found->second : nullptr;
  }

 private:
  template <class T>
  using Index = std::optional<std::unordered_map<void*, std::shared_ptr<T>>>;

  Handles handles_;
  std::tuple<Index<Context>, Index<Function>, Index<Event>, Index<Array>> indexes_;
};

/// What a kernel node launches.
struct NodeLaunch {
  Launch launch = {};
  std::shared_ptr<Function> function = nullptr;  ///< Null if the launch has no name.
  std::string arguments = {};                    ///< Packed in one buffer.
  unsigned shared_bytes = 0;
  report::Shape cluster = {};
  bool is_cooperative = false;
  bool is_changed = false;  ///< Since the graph was instantiated. The node's first form is listed too.
};

/// A node's parameters, in terms that outlast an instance. For a child graph or a conditional node the plan
/// holds only the type.
class NodePlan {
 public:
  NodePlan(const CUgraphNodeParams& parameters, Owners& owners);

  /// The parameters of a node of the current instance, which answers this even after a fault.
  /// Throws `driver::Failure`.
  static CUgraphNodeParams read(CUgraphNode node);

  CUgraphNodeType type() const { return parameters_.type; }

  const std::weak_ptr<Event>& event() const { return event_; }
  bool names_freed_memory() const;

  /// Adds a kernel node's launch, which has no name if the kernel is not known.
  void list_launch(std::vector<NodeLaunch>& into) const;

  /// Gives `use` the parameters for the current instance. Throws `driver::Failure`.
  void with_parameters(FunctionRef<void(CUgraphNodeParams&)> use) const;

 private:
  void keep_kernel(Owners& owners);
  void keep_copy(Owners& owners);
  void with_kernel(CUgraphNodeParams& parameters, FunctionRef<void(CUgraphNodeParams&)> use) const;

  CUgraphNodeParams parameters_;
  Context* context_ = nullptr;
  std::weak_ptr<Function> function_, kernel_;
  std::string arguments_;
  bool are_packed_ = false;
  std::weak_ptr<Event> event_;
  std::weak_ptr<Array> source_, destination_;
  std::vector<CUstreamBatchMemOpParams> operations_;
};

/// Each gives the parameters of a call for one type of node in their general form.
CUgraphNodeParams general(const CUDA_KERNEL_NODE_PARAMS_v1& kernel);
CUgraphNodeParams general(const CUDA_KERNEL_NODE_PARAMS_v2& kernel);
CUgraphNodeParams general(const CUDA_MEMCPY3D& copy, CUcontext context = nullptr);
CUgraphNodeParams general(const CUDA_MEMSET_NODE_PARAMS& fill, CUcontext context = nullptr);
CUgraphNodeParams general(const CUDA_HOST_NODE_PARAMS& host);
CUgraphNodeParams general(const CUDA_BATCH_MEM_OP_NODE_PARAMS& batch);
inline CUgraphNodeParams general(const CUgraphNodeParams& any) { return any; }

inline CUgraphNodeParams blank_node(CUgraphNodeType type) {
  CUgraphNodeParams node{};
  node.type = type;
  return node;
}

inline bool has_address(const CUstreamBatchMemOpParams& operation) {
  return operation.operation != CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES &&
         operation.operation != CU_STREAM_MEM_OP_BARRIER;
}

}  // namespace unstick::objects
