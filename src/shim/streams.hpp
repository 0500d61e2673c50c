#pragma once

#include "shim/policy.hpp"

namespace unstick::shim {

void note_created(CUstream& stream, unsigned flags, int priority);

struct CreatesStream : Policy {
  template <class... Priority>
  static CUresult run(Target<CUstream*, unsigned, Priority...> target, CUstream* stream, unsigned flags,
                      Priority... priority) {
    const CUresult result = target.raw(stream, flags, priority...);
    if (result == CUDA_SUCCESS) note_created(*stream, flags, first_of<int>(priority...));
    return result;
  }
};

CUresult destroy_stream(Target<CUstream> target, CUstream stream);
CUresult get_stream_id(Target<CUstream, unsigned long long*> target, CUstream stream, unsigned long long* id);
CUresult set_stream_attribute(Target<CUstream, CUstreamAttrID, const CUstreamAttrValue*> target,
                              CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value);
CUresult copy_stream_attributes(Target<CUstream, CUstream> target, CUstream to, CUstream from);

CUresult begin_capture(const Site& site, CUstream stream, FunctionRef<CUresult()> in_driver);
CUresult end_capture(Target<CUstream, CUgraph*> target, CUstream stream, CUgraph* graph);
CUresult exchange_capture_mode(Target<CUstreamCaptureMode*> target, CUstreamCaptureMode* mode);

struct BeginsCapture : Policy {
  template <class... Args>
  static CUresult run(Target<CUstream, Args...> target, CUstream stream, Args... args) {
    return begin_capture(target.site, stream, [&] { return target(stream, args...); });
  }
};

}  // namespace unstick::shim
