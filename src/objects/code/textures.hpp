#pragma once

#include <optional>

#include "objects/memory/array.hpp"

/// Texture and surface objects. They are numbers that kernels and device memory hold, so each must get the
/// same number again, and before anything runs. A context gives both kinds the lowest number that is free.
namespace unstick::objects::textures {

struct Texture {
  CUDA_RESOURCE_DESC resource;                ///< With app handles.
  std::optional<CUDA_TEXTURE_DESC> sampling;  ///< A surface has none.
  std::optional<CUDA_RESOURCE_VIEW_DESC> view;
};

/// Throws `driver::Failure`.
uint64_t create(Context& context, const Texture& texture);

/// `in_driver` destroys the driver's object.
CUresult destroy(Context& context, uint64_t number, FunctionRef<CUresult()> in_driver);

/// By number.
std::map<uint64_t, Texture> all_in(const Context* context);

void forget(const Context& context);

/// Throws `driver::Failure`.
void restore();

}  // namespace unstick::objects::textures
