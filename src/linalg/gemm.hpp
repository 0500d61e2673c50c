#pragma once

#include <deque>

#include "linalg/gemm_tiles.hpp"

namespace unstick::linalg {

/// c = alpha a b + beta c, with no side of 0. The device never sees c. Each column of a tile is added to c
/// once, on the host, as it comes back good, so a run can take up where a failed one stopped.
template <class T>
class Gemm final : public Job<T> {
 public:
  Gemm(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c)
      : alpha_(alpha), beta_(beta), a_(a), b_(b), c_(c), left_{{0, 0, c.rows, c.columns}} {}

  std::string name() const override;
  Need plan(Device<T>& device, Index room) override;
  void run(Device<T>& device, const Meter& meter) override;
  Index finished() const override { return finished_; }
  bool is_finished() const override { return left_.empty(); }
  bool retries_timeouts() const override { return true; }

 private:
  struct Part {
    Index row, column, height, width;
  };

  void cut_into_tiles();

  /// Adds the next `columns` of the first part that is left, which is the end of `tile`.
  void bring_back(Device<T>& device, Matrix<const T> tile, Index columns, typename Device<T>::Mark after);

  const T alpha_;
  const T beta_;
  const Matrix<const T> a_;
  const Matrix<const T> b_;
  const Matrix<T> c_;
  GemmTiles tiles_;
  std::deque<Part> left_;
  Index finished_ = 0;
};

}  // namespace unstick::linalg
