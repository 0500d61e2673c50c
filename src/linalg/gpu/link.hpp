#pragma once

#include <vector>

#include "linalg/device.hpp"
#include "linalg/gpu/cuda.hpp"

namespace unstick::linalg {

/// One direction between pageable memory and the GPU. Pinning the program's matrices would take longer than
/// copying them through a few pinned buffers, each of which the host fills or empties while another is in
/// flight.
template <class T>
class Link {
 public:
  /// No matrix will have more elements than `largest`.
  Link(int buffers, Index largest);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { cudaStreamSynchronize(stream_.get()); }

  /// Returns the event that follows the upload.
  cudaEvent_t upload(Matrix<T> to, Matrix<const T> from, T scale, cudaEvent_t after);
  void download(Matrix<const T> from, cudaEvent_t after, const typename Device<T>::Sink& sink);

 private:
  struct Part {
    Index row, column;
    Matrix<T> staged;
    cudaEvent_t copied;
  };

  /// Gives `visit` each part in turn, with the buffer that has been idle longest.
  void for_each_part(Index rows, Index columns, const std::function<void(const Part&)>& visit);

  const Index buffer_size_;
  const cuda::Stream stream_ = cuda::new_stream();
  const cuda::PinnedMemory buffers_;
  std::vector<cuda::Signal> copied_;  // One for each buffer.
  size_t next_ = 0;
};

}  // namespace unstick::linalg
