#include "intercept/calls/arrays.hpp"

#include "intercept/calls/memory.hpp"
#include "objects/code/textures.hpp"
#include "objects/memory/allocations.hpp"

namespace unstick::intercept {
namespace {

using objects::Array;
using objects::Mipmap;
using objects::Thread;

std::shared_ptr<Mipmap> make(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  objects::Context* context = Thread::self().active_context();
  return context != nullptr ? Mipmap::make(*context, shape, levels) : nullptr;
}

bool make_plain(CUarray& array, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const std::shared_ptr<Mipmap> whole = make(shape, 1);
  if (!whole) return false;
  whole->is_plain_array = true;
  try {
    DRIVER(cuMipmappedArrayGetLevel).or_throw(&array, whole->driver_handle(), 0);
  } catch (const driver::Failure&) {
    whole->destroy();
    objects::allocations::free_now(whole->memory);
    throw;
  }
  array = whole->level(0, array).app_handle().value;
  return true;
}

CUresult destroy(Mipmap& whole) {
  const CUresult result = free_own(whole.memory);
  if (result == CUDA_SUCCESS) whole.destroy();
  return result;
}

}  // namespace

CUresult create_array(Target<CUarray*, const CUDA_ARRAY_DESCRIPTOR*> target, CUarray* array,
                      const CUDA_ARRAY_DESCRIPTOR* shape) {
  const bool is_made =
      array != nullptr && shape != nullptr &&
      make_plain(*array, {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0});
  return is_made ? CUDA_SUCCESS : Holds<Kind::array>::run(target, array, shape);
}

CUresult create_3d_array(Target<CUarray*, const CUDA_ARRAY3D_DESCRIPTOR*> target, CUarray* array,
                         const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  const bool is_made = array != nullptr && shape != nullptr && make_plain(*array, *shape);
  return is_made ? CUDA_SUCCESS : Holds<Kind::array>::run(target, array, shape);
}

CUresult create_mipmap(Target<CUmipmappedArray*, const CUDA_ARRAY3D_DESCRIPTOR*, unsigned> target,
                       CUmipmappedArray* mipmap, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  std::shared_ptr<Mipmap> made = mipmap != nullptr && shape != nullptr ? make(*shape, levels) : nullptr;
  if (!made) return Holds<Kind::array>::run(target, mipmap, shape, levels);
  *mipmap = registry<Mipmap>().add(std::move(made)).app_handle().value;
  return CUDA_SUCCESS;
}

CUresult get_level(Target<CUarray*, CUmipmappedArray, unsigned> target, CUarray* array,
                   CUmipmappedArray mipmap, unsigned level) {
  const CUresult result = target(array, mipmap, level);
  Mipmap* whole = registry<Mipmap>().find({mipmap});
  if (result == CUDA_SUCCESS && whole != nullptr) *array = whole->level(level, *array).app_handle().value;
  return result;
}

CUresult destroy_array(Target<CUarray> target, CUarray array) {
  const Array* known = registry<Array>().find({array});
  return known != nullptr && known->whole->is_plain_array ? destroy(*known->whole)
                                                          : Releases<Kind::array>::run(target, array);
}

CUresult destroy_mipmap(Target<CUmipmappedArray> target, CUmipmappedArray mipmap) {
  Mipmap* known = registry<Mipmap>().find({mipmap});
  return known != nullptr ? destroy(*known) : Releases<Kind::array>::run(target, mipmap);
}

CUresult create_texture(
    Target<CUtexObject*, const CUDA_RESOURCE_DESC*, const CUDA_TEXTURE_DESC*, const CUDA_RESOURCE_VIEW_DESC*>
        target,
    CUtexObject* texture, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* sampling,
    const CUDA_RESOURCE_VIEW_DESC* view) {
  objects::Context* context = Thread::self().active_context();
  if (context == nullptr || texture == nullptr || resource == nullptr || sampling == nullptr)
    return target(texture, resource, sampling, view);
  *texture = objects::textures::create(
      *context, {*resource, *sampling, view != nullptr ? std::optional(*view) : std::nullopt});
  return CUDA_SUCCESS;
}

CUresult create_surface(Target<CUsurfObject*, const CUDA_RESOURCE_DESC*> target, CUsurfObject* surface,
                        const CUDA_RESOURCE_DESC* resource) {
  objects::Context* context = Thread::self().active_context();
  if (context == nullptr || surface == nullptr || resource == nullptr) return target(surface, resource);
  *surface = objects::textures::create(*context, {*resource, std::nullopt, std::nullopt});
  return CUDA_SUCCESS;
}

CUresult destroy_texture(Target<CUtexObject> target, CUtexObject texture) {
  const auto in_driver = [&] { return target.raw(texture); };
  objects::Context* context = Thread::self().active_context();
  return context != nullptr ? objects::textures::destroy(*context, texture, in_driver) : in_driver();
}

}  // namespace unstick::intercept
