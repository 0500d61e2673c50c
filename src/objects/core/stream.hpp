#pragma once

#include "objects/core/object.hpp"
#include "objects/core/settings.hpp"
#include "objects/core/timeline.hpp"

namespace unstick::objects {

class Context;

/// A stream that the program created, or one of the two kinds of default stream.
class Stream final : public Object<CUstream> {
 public:
  /// For `Context::make_stream`. `home` and `progress` are parts of `context`.
  Stream(CUstream driver_side, Context& context, Object<CUcontext>& home, ContextProgress& progress,
         unsigned flags, int priority);

  static bool is_default(AppHandle<CUstream> app_side) {
    return address_of(app_side.value) <= address_of(CU_STREAM_PER_THREAD);
  }

  Context& context() const { return context_; }
  int priority() const { return priority_; }
  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }

  /// No more work will be queued on the stream.
  void close();

  Settings<CUstream> settings;
  StableId id;
  std::vector<CUgraphNode> capture_dependencies;  ///< As the program was last shown them.

 private:
  CUstream rebuild() override;

  Context& context_;
  Object<CUcontext>& home_;
  const unsigned flags_;
  const int priority_;
  const std::shared_ptr<Timeline> timeline_;
};

}  // namespace unstick::objects
