#pragma once

#include <memory>

#include "linalg/job.hpp"

/// Where a job runs, how often it is tried, and what happens when that fails.
namespace unstick::linalg {

/// Each of these throws `Error` if there is no GPU to be had.
template <class T>
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// Runs `work`, and again whenever it is lost, with the event of that `loss`. So a `Fault` or a `Timeout`
  /// from here is one that has left the GPU unusable.
  virtual void attempt(const std::function<void(const std::optional<Event>& loss)>& work) = 0;

  /// Whether `memory` is where the host can't read it. Unlike the others, this doesn't throw.
  virtual bool holds(const void* memory) = 0;

  /// Within an attempt.
  virtual std::unique_ptr<Device<T>> open() = 0;
};

template <class T>
Plan plan_for(Job<T>& job, Accelerator<T>& gpu, const Options& options);

template <class T>
Plan carry_out(Job<T>& job, Accelerator<T>& gpu, const Options& options);

}  // namespace unstick::linalg
