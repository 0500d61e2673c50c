#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

void mark_created(CUstream& stream, unsigned flags, int priority);

struct CreatesStream : Policy {
  template <class... Priority>
  static CUresult run(Target<CUstream*, unsigned, Priority...> target, CUstream* stream, unsigned flags,
                      Priority... priority) {
    const CUresult result = target.raw(stream, flags, priority...);
    if (result == CUDA_SUCCESS) mark_created(*stream, flags, first_of<int>(priority...));
    return result;
  }
};

CUresult destroy_stream(Target<CUstream> target, CUstream stream);
CUresult get_stream_id(Target<CUstream, unsigned long long*> target, CUstream stream, unsigned long long* id);
CUresult set_stream_attribute(Target<CUstream, CUstreamAttrID, const CUstreamAttrValue*> target,
                              CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value);
CUresult copy_stream_attributes(Target<CUstream, CUstream> target, CUstream to, CUstream from);

CUresult begin_capture(const Site& site, CUstream stream, CUgraph into, FunctionRef<CUresult()> in_driver);
CUresult end_capture(Target<CUstream, CUgraph*> target, CUstream stream, CUgraph* graph);
CUresult exchange_capture_mode(Target<CUstreamCaptureMode*> target, CUstreamCaptureMode* mode);

struct BeginsCapture : Policy {
  template <class... Args>
  static CUresult run(Target<CUstream, Args...> target, CUstream stream, Args... args) {
    return begin_capture(target.site, stream, first_of<CUgraph>(args...),
                         [&] { return target(stream, args...); });
  }
};

void record_capture_info(const Site& site, CUstream stream, CUgraph* graph, const CUgraphNode** nodes,
                         const CUgraphEdgeData** edge_data, const size_t* count);

struct DescribesCapture : Policy {
  template <class Driver, class... Results>
  static CUresult run(Driver target, CUstream stream, CUstreamCaptureStatus* status, Results... results) {
    const CUresult result = target(stream, status, results...);
    if (result == CUDA_SUCCESS && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      size_t* count = nullptr;
      // An id has the type of a count, and comes first.
      if constexpr (sizeof...(results) > 1) count = std::get<sizeof...(results) - 1>(std::tuple(results...));
      record_capture_info(target.site, stream, first_of<CUgraph*>(results...),
                          first_of<const CUgraphNode**>(results...),
                          first_of<const CUgraphEdgeData**>(results...), count);
    }
    return result;
  }
};

/// The call's array of nodes is only read, though the header doesn't say so.
struct SetsDependencies : Policy {
  template <class... Rest>
  static CUresult run(Target<CUstream, CUgraphNode*, Rest...> target, CUstream stream, CUgraphNode* nodes,
                      Rest... rest) {
    return Target<CUstream, const CUgraphNode*, Rest...>(target.site)(stream, nodes, rest...);
  }
};

}  // namespace unstick::intercept
