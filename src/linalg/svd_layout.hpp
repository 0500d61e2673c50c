#pragma once

#include "linalg/job.hpp"

namespace unstick::linalg {

/// Where an SVD keeps its matrices, as offsets into the device's memory. What is not needed at once overlaps.
struct SvdLayout {
  Index height = 0;         ///< Of the block.
  Index strip_height = 0;   ///< U is made and brought back so many rows at a time.
  bool is_in_core = false;  ///< The block holds all of A, and nothing overwrites it.

  // The small square, n x n, is at 0.
  Index values = 0;  ///< The reflectors' factors, and after those the singular values.
  Index block = 0;
  Index scratch = 0;   ///< The QR's workspace; or two strips, or one square.
  Index qr_work = 0;   ///< A size.
  Index factors = 0;   ///< The small SVD's two, if they are wanted, and then its workspace.
  Index svd_work = 0;  ///< A size.
  Index elements = 0;
};

/// For m x n, with m >= n > 0: the best layout that fits in `room`, or else the smallest. Nothing if no room
/// would do.
template <class T>
std::optional<SvdLayout> choose_svd_layout(Device<T>& device, Index m, Index n, bool has_vectors,
                                           bool may_be_ample, Index room);

}  // namespace unstick::linalg
