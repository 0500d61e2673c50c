// Arrays, and the textures and surfaces through which kernels see them.

#include "arrays.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "queue.hpp"

namespace sim {
namespace {

constexpr size_t tile = 1 << 16;

struct Mipmap : Resource {
  using Handle = CUmipmappedArray;
  std::vector<Array*> levels;
  size_t bytes = 0;
};

struct ExternalMemory : Resource {
  using Handle = CUexternalMemory;
  std::shared_ptr<Pages> pages;
};

size_t element_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  switch (shape.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
      return shape.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4 * shape.NumChannels;
    default:
      throw Error{CUDA_ERROR_INVALID_VALUE};
  }
}

CUDA_ARRAY3D_DESCRIPTOR level_of(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned level) {
  const auto shrink = [&](size_t& extent) {
    extent = extent == 0 ? 0 : std::max<size_t>(extent >> level, 1);
  };
  shrink(shape.Width);
  shrink(shape.Height);
  if ((shape.Flags & CUDA_ARRAY3D_LAYERED) == 0) shrink(shape.Depth);
  return shape;
}

unsigned clamped(unsigned levels, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  require(shape.Width != 0 && std::max({shape.Width, shape.Height, shape.Depth}) <= tile);
  return std::clamp<unsigned>(levels, 1, std::bit_width(std::max({shape.Width, shape.Height, shape.Depth})));
}

size_t bytes_before(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned level) {
  size_t bytes = 0;
  while (level-- > 0) {
    const CUDA_ARRAY3D_DESCRIPTOR each = level_of(shape, level);
    bytes +=
        element_bytes(each) * each.Width * std::max<size_t>(each.Height, 1) * std::max<size_t>(each.Depth, 1);
  }
  return bytes;
}

size_t bytes_needed(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  return (bytes_before(shape, clamped(levels, shape)) + tile - 1) / tile * tile;
}

std::shared_ptr<Pages> pages_for(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const size_t bytes = bytes_needed(shape, levels);
  if ((shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0) return nullptr;
  auto pages = std::make_shared<Pages>(bytes);
  pages->on_device.emplace(current_context().device, bytes);
  return pages;
}

Array& add_array(const Object& owner, const CUDA_ARRAY3D_DESCRIPTOR& shape, std::shared_ptr<Pages> pages,
                 size_t offset) {
  auto& array = create<Array>({&owner});
  array.shape = shape;
  array.pages = std::move(pages);
  array.offset = offset;
  return array;
}

Mipmap& add_mipmap(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels, const std::shared_ptr<Pages>& pages,
                   size_t offset) {
  auto& mipmap = create<Mipmap>({&current_context()});
  mipmap.bytes = bytes_needed(shape, levels);
  for (unsigned i = 0; i < clamped(levels, shape); ++i)
    mipmap.levels.push_back(&add_array(mipmap, level_of(shape, i), pages, offset + bytes_before(shape, i)));
  return mipmap;
}

/// Null for linear memory.
const Array* array_behind(const CUDA_RESOURCE_DESC& resource) {
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) return &get<Array>(resource.res.array.hArray);
  if (resource.resType != CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) return nullptr;
  return get<Mipmap>(resource.res.mipmap.hMipmappedArray).levels[0];
}

/// Textures and surfaces share one numbering, and take the lowest number that is free.
unsigned long long add_view(const View& view) {
  auto& views = current_context().views;
  unsigned long long number = 1;
  while (views.contains(number)) ++number;
  views[number] = view;
  return number;
}

const View& view_of(const Context& context, unsigned long long number, bool is_surface,
                    CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  require(context.views.contains(number) && context.views.at(number).is_surface == is_surface, otherwise);
  return context.views.at(number);
}

CUresult destroy_view(const char* name, unsigned long long number, bool is_surface) {
  return enter(name, [&] {
    view_of(current_context(), number, is_surface);
    current_context().views.erase(number);
  });
}

}  // namespace

size_t Array::row_bytes() const { return shape.Width * element_bytes(shape); }

unsigned& texel(const Context& context, unsigned long long number, bool is_surface, size_t x, size_t y) {
  const CUDA_RESOURCE_DESC& resource =
      view_of(context, number, is_surface, CUDA_ERROR_ILLEGAL_ADDRESS).resource;
  x *= sizeof(unsigned);
  if (const Array* array = array_behind(resource)) {
    require(x < array->row_bytes() && y < array->rows(), CUDA_ERROR_ILLEGAL_ADDRESS);
    return *as_pointer<unsigned*>(array->start() + y * array->row_bytes() + x);
  }
  const CUdeviceptr row = resource.resType == CU_RESOURCE_TYPE_LINEAR
                              ? resource.res.linear.devPtr
                              : resource.res.pitch2D.devPtr + y * resource.res.pitch2D.pitchInBytes;
  require(kernel_can_reach(context, row + x, sizeof(unsigned), false), CUDA_ERROR_ILLEGAL_ADDRESS);
  return *reinterpret_cast<unsigned*>(storage_at(row + x).data());
}

SIM_API cuArray3DCreate_v2(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return enter(__func__, [&] {
    require(array != nullptr && shape != nullptr);
    *array = handle_of(add_array(current_context(), *shape, pages_for(*shape, 1), 0));
  });
}

SIM_API cuArrayCreate_v2(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* flat) {
  if (flat == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const CUDA_ARRAY3D_DESCRIPTOR shape{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  return cuArray3DCreate_v2(array, &shape);
}

SIM_API cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR* shape, CUarray array) {
  return enter(__func__, [&] { out(shape) = get<Array>(array).shape; });
}

SIM_API cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR* flat, CUarray array) {
  return enter(__func__, [&] {
    const CUDA_ARRAY3D_DESCRIPTOR& shape = get<Array>(array).shape;
    require(shape.Depth == 0);
    out(flat) = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
  });
}

SIM_API cuArrayDestroy(CUarray handle) {
  return enter(__func__, [&] {
    const auto& array = get<Array>(handle);
    require(dynamic_cast<const Mipmap*>(array.owners[0]) == nullptr);
    wait_for(all_unfinished_work());
    destroy(array);
  });
}

SIM_API cuMipmappedArrayCreate(CUmipmappedArray* mipmap, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                               unsigned levels) {
  return enter(__func__, [&] {
    require(mipmap != nullptr && shape != nullptr);
    *mipmap = handle_of(add_mipmap(*shape, levels, pages_for(*shape, levels), 0));
  });
}

SIM_API cuMipmappedArrayGetLevel(CUarray* array, CUmipmappedArray mipmap, unsigned level) {
  return enter(__func__, [&] {
    require(level < get<Mipmap>(mipmap).levels.size());
    out(array) = handle_of(*get<Mipmap>(mipmap).levels[level]);
  });
}

SIM_API cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* needs, CUmipmappedArray mipmap,
                                              CUdevice device) {
  return enter(__func__, [&] {
    checked_device(device);
    require(get<Mipmap>(mipmap).levels[0]->pages == nullptr);
    out(needs) = {get<Mipmap>(mipmap).bytes, tile, {}};
  });
}

SIM_API cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return enter(__func__, [&] {
    const auto& mipmap = get<Mipmap>(handle);
    wait_for(all_unfinished_work());
    destroy(mipmap);
  });
}

// A descriptor that is imported becomes the driver's to close.
SIM_API cuImportExternalMemory(CUexternalMemory* handle, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* source) {
  return enter(__func__, [&] {
    require(handle != nullptr && out(source).type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
    struct stat status {};
    require(fstat(source->handle.fd, &status) == 0, CUDA_ERROR_OPERATING_SYSTEM);
    require(source->size != 0 && source->size <= static_cast<size_t>(status.st_size));
    auto pages = std::make_shared<Pages>(source->size, source->handle.fd);
    auto& memory = create<ExternalMemory>({&current_context()});
    memory.pages = std::move(pages);
    close(source->handle.fd);
    *handle = handle_of(memory);
  });
}

SIM_API cuExternalMemoryGetMappedMipmappedArray(CUmipmappedArray* mipmap, CUexternalMemory memory,
                                                const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC* part) {
  return enter(__func__, [&] {
    const auto& pages = get<ExternalMemory>(memory).pages;
    require(mipmap != nullptr && out(part).offset % tile == 0);
    require(part->offset + bytes_needed(part->arrayDesc, part->numLevels) <= pages->size);
    *mipmap = handle_of(add_mipmap(part->arrayDesc, part->numLevels, pages, part->offset));
  });
}

SIM_API cuDestroyExternalMemory(CUexternalMemory memory) {
  return enter(__func__, [&] { destroy(get<ExternalMemory>(memory)); });
}

SIM_API cuTexObjectCreate(CUtexObject* texture, const CUDA_RESOURCE_DESC* resource,
                          const CUDA_TEXTURE_DESC* sampling, const CUDA_RESOURCE_VIEW_DESC*) {
  return enter(__func__, [&] {
    require(texture != nullptr && sampling != nullptr);
    // Both kinds of linear memory start with their address.
    require(array_behind(out(resource)) != nullptr || region_at(resource->res.linear.devPtr) != nullptr);
    *texture = add_view({*resource, false});
  });
}

SIM_API cuSurfObjectCreate(CUsurfObject* surface, const CUDA_RESOURCE_DESC* resource) {
  return enter(__func__, [&] {
    require(surface != nullptr && out(resource).resType == CU_RESOURCE_TYPE_ARRAY);
    array_behind(*resource);
    *surface = add_view({*resource, true});
  });
}

SIM_API cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUtexObject texture) {
  return enter(__func__, [&] { out(resource) = view_of(current_context(), texture, false).resource; });
}

SIM_API cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUsurfObject surface) {
  return enter(__func__, [&] { out(resource) = view_of(current_context(), surface, true).resource; });
}

SIM_API cuTexObjectDestroy(CUtexObject texture) { return destroy_view(__func__, texture, false); }
SIM_API cuSurfObjectDestroy(CUsurfObject surface) { return destroy_view(__func__, surface, true); }

}  // namespace sim
