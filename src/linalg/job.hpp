#pragma once

#include <unstick/linalg.hpp>

#include "linalg/device.hpp"

namespace unstick::linalg {

/// The elements of a device's memory that some work takes. If the work doesn't fit, the least that would do.
struct Need {
  Method method = Method::cpu;  ///< `cpu` if the work doesn't fit.
  std::optional<Index> elements = std::nullopt;
};

/// The greatest number from `least`, which is taken to do, up to `most` that `does`.
inline Index greatest(Index least, Index most, const std::function<bool(Index)>& does) {
  while (least < most) {
    const Index middle = most - (most - least) / 2;
    if (does(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

/// Is given what share of the work is done, and throws to cancel.
using Meter = std::function<void(double share)>;

/// One call of the library. A job may be planned and run again, on any device, after a run has failed.
template <class T>
class Job {
 public:
  virtual ~Job() = default;

  /// "the SVD of 20 x 10"
  virtual std::string name() const = 0;

  /// Chooses how the next run is to go, within so many elements.
  virtual Need plan(Device<T>& device, Index room) = 0;
  virtual void run(Device<T>& device, const Meter& meter) = 0;

  /// Rises whenever some of the result has become final.
  virtual Index finished() const { return 0; }

  /// Whether any run has changed an output.
  virtual bool has_written() const { return finished() != 0; }

  virtual bool is_finished() const { return false; }

  /// Whether the tile that a timeout took is worth another try.
  virtual bool retries_timeouts() const { return false; }

  /// For the run after a wrong result.
  virtual void set_cautious(bool /*is_cautious*/) {}

  /// After a whole run. Throws `WrongResult`, and more readily if the job can still be done another way.
  virtual void check(bool /*is_last_way*/) const {}
};

}  // namespace unstick::linalg
