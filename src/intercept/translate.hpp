#pragma once

#include <optional>
#include <type_traits>

#include "intercept/exceptions.hpp"
#include "intercept/site.hpp"
#include "objects/code/arguments.hpp"
#include "objects/code/link.hpp"
#include "objects/core/uncarried.hpp"
#include "objects/graphs/captured_graph.hpp"
#include "objects/graphs/executable.hpp"
#include "objects/memory/pool.hpp"

/// Turns the program's arguments into the current instance's, and results back, by their C++ types.
namespace unstick::intercept {

using objects::AppHandle;
using objects::registry;

template <class T, class... Options>
concept OneOf = (std::is_same_v<T, Options> || ...);

inline CUcontext to_driver(CUcontext app_side) {
  return registry<objects::Context>().driver_handle_for({app_side});
}
inline CUevent to_driver(CUevent app_side) {
  return registry<objects::Event>().driver_handle_for({app_side});
}
inline CUmodule to_driver(CUmodule app_side) {
  return registry<objects::Module>().driver_handle_for({app_side});
}
inline CUlibrary to_driver(CUlibrary app_side) {
  return registry<objects::Library>().driver_handle_for({app_side});
}
CUfunction to_driver(CUfunction app_side);
inline CUkernel to_driver(CUkernel app_side) {
  return objects::as_kernel(
      registry<objects::Function>().driver_handle_for({objects::as_function(app_side)}));
}

/// An address for a call that doesn't say what it does there. A constant at the address is taken to be
/// written.
CUdeviceptr to_driver(CUdeviceptr address);

/// An address that is only read, or asked about.
CUdeviceptr to_driver_source(CUdeviceptr address);

/// Handles of state that is not carried are the driver's own, and die with their instance.
void refuse_orphan(const void* handle);

template <class T>
concept UncarriedHandle = OneOf<T, CUexternalMemory, CUexternalSemaphore, CUlogsCallbackHandle,
                                CUasyncCallbackHandle, CUcoredumpCallbackHandle>;

template <UncarriedHandle T>
T to_driver(T handle) {
  return refuse_orphan(handle), handle;
}

CUarray to_driver(CUarray app_side);
CUmipmappedArray to_driver(CUmipmappedArray app_side);
CUmemoryPool to_driver(CUmemoryPool app_side);
CUgraph to_driver(CUgraph app_side);
inline CUgraphNode to_driver(CUgraphNode app_side) {
  return static_cast<CUgraphNode>(objects::GraphPart::driver_handle_for(app_side));
}
inline CUgraphExec to_driver(CUgraphExec app_side) {
  return registry<objects::Executable>().driver_handle_for({app_side});
}
inline CUlinkState to_driver(CUlinkState app_side) {
  return registry<objects::Link>().driver_handle_for({app_side});
}

/// Each of these turns the driver handles in a result into app handles, in place.
void to_app(CUcontext& context);
void to_app(CUevent& event);
void to_app(CUgraphNode& node);
void to_app(CUDA_MEMCPY3D& copy);
void to_app(CUDA_RESOURCE_DESC& resource);
void to_app(CUDA_KERNEL_NODE_PARAMS_v1& node);
void to_app(CUDA_KERNEL_NODE_PARAMS_v2& node);
void to_app(CUDA_BATCH_MEM_OP_NODE_PARAMS& node);

/// What a translated structure may have to point to.
struct Scratch {
  std::unique_ptr<objects::Arguments> arguments;
  std::vector<CUlaunchAttribute> attributes;
  std::vector<CUstreamBatchMemOpParams> operations;
};

/// Each of these translates a copy of the program's structure.
void translate(CUlaunchConfig& config, const Site& site, Scratch& scratch);
void translate(CUDA_KERNEL_NODE_PARAMS_v1& node, const Site& site, Scratch& scratch);
void translate(CUDA_KERNEL_NODE_PARAMS_v2& node, const Site& site, Scratch& scratch);
void translate(CUDA_MEMCPY3D& copy, const Site& site, Scratch& scratch);
void translate(CUDA_MEMSET_NODE_PARAMS& node, const Site& site, Scratch& scratch);
void translate(CUDA_BATCH_MEM_OP_NODE_PARAMS& node, const Site& site, Scratch& scratch);
void translate(CUgraphNodeParams& node, const Site& site, Scratch& scratch);
void translate(CUDA_GRAPH_INSTANTIATE_PARAMS& parameters, const Site& site, Scratch& scratch);
void translate(CUstreamBatchMemOpParams& operation);

template <class Copy>
void translate_arrays(Copy& copy) {
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY) copy.srcArray = to_driver(copy.srcArray);
  if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) copy.dstArray = to_driver(copy.dstArray);
}

/// For the structures that carry results as well.
void copy_back(const CUgraphNodeParams& from, CUgraphNodeParams& to);
void copy_back(const CUDA_GRAPH_INSTANTIATE_PARAMS& from, CUDA_GRAPH_INSTANTIATE_PARAMS& to);

/// The event that this attribute has a launch record, or null.
CUevent* event_in(CUlaunchAttribute& attribute);

inline bool makes_device_updatable(CUlaunchAttributeID id, const CUlaunchAttributeValue& value) {
  return id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
         value.deviceUpdatableKernelNode.deviceUpdatable != 0;
}

/// A graph or a launch will record this event, and unstick won't see when.
CUevent to_driver_unseen(CUevent app_side);

template <class T>
concept Handle = OneOf<T, CUcontext, CUevent, CUmodule, CUlibrary, CUfunction, CUkernel, CUdeviceptr, CUarray,
                       CUmipmappedArray, CUmemoryPool, CUgraph, CUgraphNode, CUgraphExec, CUlinkState> ||
    UncarriedHandle<T>;

template <class T>
concept Result = requires(T& result) {
  to_app(result);
};

template <class T>
concept Structure = requires(T& copy, const Site& site, Scratch& scratch) {
  translate(copy, site, scratch);
};

template <class T>
concept TwoWayStructure = requires(T& structure) {
  copy_back(structure, structure);
};

/// One argument, for the length of one call.
template <class T>
struct Argument {
  static constexpr bool is_plain = true;
  Argument(T given, const Site&) : driver_side(given) {}
  T driver_side;
};

template <Handle T>
struct Argument<T> {
  Argument(T app_side, const Site&) : driver_side(to_driver(app_side)) {}
  T driver_side;
};

template <>
struct Argument<CUstream> {
  Argument(CUstream app_side, const Site& site)
      : driver_side(objects::driver_stream({app_side}, site.per_thread)) {}
  CUstream driver_side;
};

template <Result T>
struct Argument<T*> {
  Argument(T* place, const Site& site) : driver_side(place), site_(site) {}
  [[gnu::always_inline]] ~Argument() {
    if (site_.result == CUDA_SUCCESS && driver_side != nullptr && objects::handles_differ())
      to_app(*driver_side);
  }
  T* driver_side;

 private:
  const Site& site_;
};

template <>
struct Argument<CUgraph> {
  Argument(CUgraph app_side, const Site& site)
      : driver_side(to_driver(app_side)), app_handle_(app_side), site_(site) {}
  ~Argument();
  CUgraph driver_side;

 private:
  CUgraph app_handle_;
  const Site& site_;
};

/// One node, or as many as the call counts.
template <>
struct Argument<CUgraphNode*> {
  Argument(CUgraphNode* place, const Site& site)
      : driver_side(place), site_(site), room_(site.count_out != nullptr ? *site.count_out : 1) {}
  ~Argument();
  CUgraphNode* driver_side;

 private:
  const Site& site_;
  size_t room_;
};

template <>
struct Argument<const CUgraphNode*> {
  Argument(const CUgraphNode* given, const Site& site);
  const CUgraphNode* driver_side;

 private:
  std::vector<CUgraphNode> copy_;
};

/// The structure names the nodes at fault when the call fails.
template <>
struct Argument<CUgraphExecUpdateResultInfo*> {
  Argument(CUgraphExecUpdateResultInfo* place, const Site& site) : driver_side(place), site_(site) {}
  ~Argument();
  CUgraphExecUpdateResultInfo* driver_side;

 private:
  const Site& site_;
};

template <Structure T>
struct Argument<const T*> {
  Argument(const T* given, const Site& site) {
    if (given == nullptr) return;
    driver_side = &copy_.emplace(*given);
    translate(*driver_side, site, scratch_);
  }
  T* driver_side = nullptr;

 private:
  std::optional<T> copy_;
  Scratch scratch_;
};

template <TwoWayStructure T>
struct Argument<T*> : Argument<const T*> {
  Argument(T* given, const Site& site) : Argument<const T*>(given, site), given_(given) {}
  ~Argument() {
    if (given_ != nullptr) copy_back(*this->driver_side, *given_);
  }

 private:
  T* given_;
};

/// The first argument of type `T`, or `T()` if there is none.
template <class T, class... Args>
T first_of(Args... args) {
  T found{};
  [[maybe_unused]] const auto take = [&]<class Arg>([[maybe_unused]] Arg arg) {
    if constexpr (std::is_same_v<Arg, T>) found = arg;
    return std::is_same_v<Arg, T>;
  };
  static_cast<void>((take(args) || ...));
  return found;
}

/// The driver function behind a call.
template <class... Args>
class Target {
 public:
  explicit Target(Site& called) : site(called) {}

  /// Takes the program's arguments, with app handles.
  CUresult operator()(Args... args) const {
    site.result = CUDA_ERROR_UNKNOWN;
    // The graph inside a node is not listed, and so is as good as unnamed.
    if constexpr (OneOf<CUgraph, Args...>)
      site.names_graph = registry<objects::Graph>().find({first_of<CUgraph>(args...)}) != nullptr;
    if constexpr (OneOf<const CUgraphNode*, Args...>) site.count = first_of<size_t>(args...);
    if constexpr (OneOf<CUgraphNode*, Args...>) site.count_out = first_of<size_t*>(args...);
    return site.result = raw(Argument<Args>(args, site).driver_side...);
  }

  /// Takes the current instance's arguments, with driver handles.
  CUresult raw(Args... args) const { return driver::Call<CUresult(Args...)>(site.symbol)(args...); }

  Site& site;
};

}  // namespace unstick::intercept
