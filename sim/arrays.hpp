#pragma once

#include "memory.hpp"

namespace sim {

/// Its elements are packed, row after row.
struct Array : Resource {
  using Handle = CUarray;
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  std::shared_ptr<Pages> pages;  ///< Null if its mapping is deferred.
  size_t offset = 0;

  size_t row_bytes() const;
  size_t rows() const { return std::max<size_t>(shape.Height, 1); }
  size_t slices() const { return std::max<size_t>(shape.Depth, 1); }
  CUdeviceptr start() const { return address_of(out(pages.get()).start) + offset; }
};

/// Where a kernel finds a 32-bit element of a texture or surface. Throws the fault if there is none.
unsigned& texel(const Context& context, unsigned long long number, bool is_surface, size_t x, size_t y);

}  // namespace sim
