#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

CUresult create_array(Target<CUarray*, const CUDA_ARRAY_DESCRIPTOR*> target, CUarray* array,
                      const CUDA_ARRAY_DESCRIPTOR* shape);
CUresult create_3d_array(Target<CUarray*, const CUDA_ARRAY3D_DESCRIPTOR*> target, CUarray* array,
                         const CUDA_ARRAY3D_DESCRIPTOR* shape);
CUresult create_mipmap(Target<CUmipmappedArray*, const CUDA_ARRAY3D_DESCRIPTOR*, unsigned> target,
                       CUmipmappedArray* mipmap, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels);
CUresult get_level(Target<CUarray*, CUmipmappedArray, unsigned> target, CUarray* array,
                   CUmipmappedArray mipmap, unsigned level);
CUresult destroy_array(Target<CUarray> target, CUarray array);
CUresult destroy_mipmap(Target<CUmipmappedArray> target, CUmipmappedArray mipmap);

CUresult create_texture(
    Target<CUtexObject*, const CUDA_RESOURCE_DESC*, const CUDA_TEXTURE_DESC*, const CUDA_RESOURCE_VIEW_DESC*>
        target,
    CUtexObject* texture, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* sampling,
    const CUDA_RESOURCE_VIEW_DESC* view);
CUresult create_surface(Target<CUsurfObject*, const CUDA_RESOURCE_DESC*> target, CUsurfObject* surface,
                        const CUDA_RESOURCE_DESC* resource);

/// Also destroys surfaces.
CUresult destroy_texture(Target<CUtexObject> target, CUtexObject texture);

}  // namespace unstick::intercept
