#pragma once

#include "driver/call.hpp"

namespace unstick::driver {

/// Makes a context current on this thread for a while.
class ScopedContext {
 public:
  explicit ScopedContext(CUcontext context, const Instance& instance = current()) : instance_(instance) {
    DRIVER(cuCtxPushCurrent_v2).in(instance).or_throw(context);
  }
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext() {
    CUcontext popped = nullptr;
    DRIVER(cuCtxPopCurrent_v2).in(instance_)(&popped);
  }

 private:
  const Instance& instance_;
};

/// Lets this thread make calls of unstick's own without ending a capture that the program has open.
class RelaxedCapture {
 public:
  RelaxedCapture() : exchanged_(DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_) == CUDA_SUCCESS) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (exchanged_) DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
  }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool exchanged_;
};

/// Fails with the sticky error if the current context has one. The probe waits for nothing, unlike
/// `cuCtxGetLimit`, which wants a lock that other threads' launches keep from it.
inline CUresult probe(const Instance& instance = current()) {
  int least = 0;
  int greatest = 0;
  return DRIVER(cuCtxGetStreamPriorityRange).in(instance)(&least, &greatest);
}

/// Any thread may ask, at any time.
inline int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  DRIVER(cuDeviceGetAttribute).in(first()).or_throw(&value, attribute, device);
  return value;
}

/// 90 for sm_90.
inline unsigned architecture_of(CUdevice device) {
  return 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

}  // namespace unstick::driver
