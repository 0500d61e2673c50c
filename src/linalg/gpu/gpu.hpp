#pragma once

#include "linalg/gpu/cuda.hpp"
#include "linalg/gpu/helper_thread.hpp"
#include "linalg/policy.hpp"

namespace unstick::linalg {

enum class Libraries { blas, blas_and_solver };

/// The calling thread's current GPU. Each try has a new thread, for two reasons. The libraries wait for the
/// whole GPU and ignore the result, which would use up an error that is pending for the caller. And after a
/// fault the libraries keep the error for that thread, and fail its next call.
template <class T>
class CurrentGpu final : public Accelerator<T> {
 public:
  CurrentGpu(const Options& options, Libraries libraries);

  /// The caller's options, with a progress callback that gets back to the caller's thread.
  const Options& options() const { return options_; }

  void attempt(const std::function<void(const std::optional<Event>& loss)>& work) override;
  bool holds(const void* memory) override;
  std::unique_ptr<Device<T>> open() override;

 private:
  Options options_;
  const Libraries libraries_;
  HelperThread helper_;
  cudaStream_t stream_ = nullptr;  // The current try's.
};

}  // namespace unstick::linalg
