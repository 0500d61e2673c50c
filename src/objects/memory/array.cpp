#include "objects/memory/array.hpp"

#include <bit>

#include "objects/memory/allocations.hpp"
#include "objects/memory/device_heap.hpp"
#include "objects/memory/heaps.hpp"
#include "objects/memory/mappings.hpp"

namespace unstick::objects {
namespace {

constexpr size_t alignment = size_t{64} << 10;

struct ArrayHeaps : Heaps<DeviceHeap> {};

bool is_ordinary(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  constexpr unsigned flags =
      CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP | CUDA_ARRAY3D_TEXTURE_GATHER;
  const bool is_for_video = shape.Format >= CU_AD_FORMAT_P010 && shape.Format < CU_AD_FORMAT_UNORM_INT8X1;
  return (shape.Flags & ~flags) == 0 && !is_for_video;
}

}  // namespace

ArrayModel::ArrayModel(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels) {
  shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
  if (DRIVER(cuMipmappedArrayCreate)(&driver_handle_, &shape, levels) != CUDA_SUCCESS)
    driver_handle_ = nullptr;
}

std::optional<size_t> ArrayModel::size_on(CUdevice device) const {
  CUDA_ARRAY_MEMORY_REQUIREMENTS needs{};
  const bool is_known = driver_handle_ != nullptr && DRIVER(cuMipmappedArrayGetMemoryRequirements)(
                                                         &needs, driver_handle_, device) == CUDA_SUCCESS;
  return is_known && needs.alignment <= alignment ? std::optional(needs.size) : std::nullopt;
}

void ArrayModel::destroy() const {
  if (driver_handle_ != nullptr && generation_ == driver::generation())
    DRIVER(cuMipmappedArrayDestroy)(driver_handle_);
}

std::shared_ptr<Mipmap> Mipmap::make(Context& context, const CUDA_ARRAY3D_DESCRIPTOR& shape,
                                     unsigned levels) {
  const bool has_layers = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const unsigned most_levels = std::bit_width(shape.Width | shape.Height | (has_layers ? 0 : shape.Depth));
  levels = std::max(1U, std::min(levels, most_levels));
  if (!is_ordinary(shape)) return nullptr;
  const ArrayModel model(shape, levels);
  try {
    std::shared_ptr<Mipmap> made = make_like(model, context, shape, levels);
    if (!made) model.destroy();
    return made;
  } catch (...) {
    model.destroy();
    throw;
  }
}

std::shared_ptr<Mipmap> Mipmap::make_like(const ArrayModel& model, Context& context,
                                          const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const std::optional<size_t> size = model.size_on(context.device());
  DeviceHeap* heap = immortal<ArrayHeaps>().of(context, [&] {
    return DeviceHeap::make(context.device(), {.page = 0, .unit = alignment}, {&Arena::own(), 0});
  });
  if (!size || heap == nullptr) return nullptr;

  const uint64_t start = allocations::make({.range = {0, *size}, .context = &context, .heap = heap});
  auto made = std::make_shared<Mipmap>(context, shape, levels, start, model);
  try {
    made->driver_handle();
    return made;
  } catch (const driver::Failure&) {
    allocations::free_now(start);
    return nullptr;
  }
}

CUmipmappedArray Mipmap::rebuild() {
  const driver::ScopedContext scope(context.driver_handle());
  const mappings::Mapping slab = mappings::at(memory).value();
  Descriptor descriptor = slab.physical->share();
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC source{};
  source.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
  source.handle.fd = descriptor.get();
  source.size = slab.physical->size;
  DRIVER(cuImportExternalMemory).or_throw(&import_, &source);
  descriptor.release();  // The driver has taken the descriptor.

  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC layout{memory - slab.range.start, shape_, levels_, {}};
  CUmipmappedArray made = nullptr;
  const CUresult result = DRIVER(cuExternalMemoryGetMappedMipmappedArray)(&made, import_, &layout);
  if (result == CUDA_SUCCESS) return made;
  DRIVER(cuDestroyExternalMemory)(import_);
  throw driver::Failure(result, "laying an array over its memory returned " + driver::error_name(result));
}

Array& Mipmap::level(unsigned index, CUarray driver_side) {
  const std::lock_guard lock(mutex_);
  Array*& known = known_levels_[index];
  if (known == nullptr)
    known = &registry<Array>().add(std::make_shared<Array>(driver_side, shared_from_this(), index));
  return *known;
}

void Mipmap::destroy() {
  const std::shared_ptr<Mipmap> self = shared_from_this();
  for (const auto& [index, array] : std::exchange(known_levels_, {})) registry<Array>().remove(*array);
  registry<Mipmap>().remove(*this);
  model_.destroy();
  CUmipmappedArray own = take_driver_handle();
  if (own == nullptr) return;
  DRIVER(cuMipmappedArrayDestroy)(own);
  DRIVER(cuDestroyExternalMemory)(import_);
}

void Mipmap::forget(const Context& context) {
  registry<Array>().remove_if([&](const Array& each) { return &each.whole->context == &context; });
  registry<Mipmap>().remove_if([&](const Mipmap& each) { return &each.context == &context; });
  immortal<ArrayHeaps>().forget(context);
}

CUarray Array::rebuild() {
  const driver::ScopedContext scope(whole->context.driver_handle());
  CUarray made = nullptr;
  DRIVER(cuMipmappedArrayGetLevel).or_throw(&made, whole->driver_handle(), level);
  return made;
}

}  // namespace unstick::objects
