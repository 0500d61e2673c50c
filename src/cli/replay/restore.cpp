#include "cli/replay/restore.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "cli/driver.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::cli::replay {
namespace {

constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

struct Block {
  Range range;
  CUmemGenericAllocationHandle memory;
};

Failure lacks_addresses(Range range) {
  return Failure(fmt::format(
      "the addresses from {:#x} can't be had in this process; another try may have them", range.start));
}

/// Buffers may share pages.
std::vector<Range> pinned_pages(const capture::Manifest& manifest) {
  constexpr size_t page = 4096;
  std::map<uint64_t, uint64_t> ends;
  for (const capture::Buffer& each : manifest.buffers) {
    if (!each.is_pinned) continue;
    uint64_t& end = ends[each.address / page * page];
    end = std::max(end, round_up(each.range().end(), page));
  }
  std::vector<Range> merged;
  for (const auto& [start, end] : ends) {
    if (merged.empty() || merged.back().end() < start) merged.push_back({start, 0});
    merged.back().size = std::max(merged.back().size, end - merged.back().start);
  }
  return merged;
}

void set_access(Range range, int device, CUmemAccess_flags flags) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  DRIVER(cuMemSetAccess)(range.start, range.size, &access, 1);
}

void check_room(const capture::Manifest& manifest) {
  size_t needed = 0;
  for (const capture::Mapped& each : manifest.mapped) needed += each.range.size;
  size_t free = 0;
  size_t total = 0;
  DRIVER(cuMemGetInfo_v2)(&free, &total);
  if (needed > free)
    throw Failure(fmt::format("the replay needs {} of the GPU's memory, and {} is free",
                              report::in_units(needed), report::in_units(free)));
}

Block map_zeros(Range range, int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = by_descriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  Block block{range, 0};
  DRIVER(cuMemCreate)(&block.memory, range.size, &properties, 0);
  DRIVER(cuMemMap)(range.start, range.size, 0, block.memory, 0);
  set_access(range, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  DRIVER(cuMemsetD8_v2)(range.start, 0, range.size);
  return block;
}

template <class Descriptor>
Descriptor descriptor_from(const std::string& bytes) {
  if (bytes.size() != sizeof(Descriptor)) throw Malformed("a texture's descriptor has the wrong size");
  return load_unaligned<Descriptor>(bytes.data());
}

/// The array's bytes are in the GPU's own order, so it is laid over them, as it was in the program.
CUmipmappedArray lay_array(const capture::Array& array, const std::vector<Block>& blocks) {
  const auto block = std::find_if(blocks.begin(), blocks.end(),
                                  [&](const Block& each) { return each.range.contains(array.address); });
  if (block == blocks.end()) throw Malformed("an array has no memory");
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC source{};
  source.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
  source.size = block->range.size;
  DRIVER(cuMemExportToShareableHandle)(&source.handle.fd, block->memory, by_descriptor, 0);
  CUexternalMemory imported = nullptr;
  DRIVER(cuImportExternalMemory)(&imported, &source);
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC layout{
      array.address - block->range.start,
      descriptor_from<CUDA_ARRAY3D_DESCRIPTOR>(array.shape),
      array.levels,
      {}};
  CUmipmappedArray made = nullptr;
  DRIVER(cuExternalMemoryGetMappedMipmappedArray)(&made, imported, &layout);
  return made;
}

/// Nothing if the driver refuses, as it does where the program had freed the texture's memory.
std::optional<uint64_t> make_texture(const capture::Texture& texture, const std::vector<Block>& blocks) {
  auto resource = descriptor_from<CUDA_RESOURCE_DESC>(texture.resource);
  const bool is_level = resource.resType == CU_RESOURCE_TYPE_ARRAY;
  if (is_level || resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    if (!texture.array) throw Malformed("a texture lacks its array");
    CUmipmappedArray whole = resource.res.mipmap.hMipmappedArray = lay_array(*texture.array, blocks);
    if (is_level) DRIVER(cuMipmappedArrayGetLevel)(&resource.res.array.hArray, whole, texture.array->level);
  }
  CUtexObject number = 0;
  if (texture.sampling.empty()) {
    DRIVER(cuSurfObjectCreate)(&number, &resource);
    return number;
  }
  const auto sampling = descriptor_from<CUDA_TEXTURE_DESC>(texture.sampling);
  const auto view = texture.view.empty() ? CUDA_RESOURCE_VIEW_DESC{}
                                         : descriptor_from<CUDA_RESOURCE_VIEW_DESC>(texture.view);
  const CUresult result = DRIVER(cuTexObjectCreate)
                              .attempt(&number, &resource, &sampling, texture.view.empty() ? nullptr : &view);
  return result == CUDA_SUCCESS ? std::optional(number) : std::nullopt;
}

/// A context gives out the lowest number that is free, so others hold the numbers in the gaps for a while.
void restore_textures(const std::vector<capture::Texture>& textures, const std::vector<Block>& blocks) {
  if (textures.empty()) return;
  CUDA_RESOURCE_DESC any{};
  any.resType = CU_RESOURCE_TYPE_LINEAR;
  any.res.linear = {0, CU_AD_FORMAT_FLOAT, 1, sizeof(float)};
  DRIVER(cuMemAlloc_v2)(&any.res.linear.devPtr, sizeof(float));
  std::vector<CUtexObject> in_gaps;
  for (const capture::Texture& each : textures) {
    while (in_gaps.empty() || in_gaps.back() < each.number) {
      const CUDA_TEXTURE_DESC sampling{};
      DRIVER(cuTexObjectCreate)(&in_gaps.emplace_back(), &any, &sampling, nullptr);
    }
    DRIVER(cuTexObjectDestroy)(in_gaps.back());
    in_gaps.pop_back();
    if (make_texture(each, blocks).value_or(each.number) != each.number)
      throw Failure(fmt::format("texture {} can't be given its number again", each.number));
  }
  for (const CUtexObject each : in_gaps) DRIVER(cuTexObjectDestroy)(each);
}

}  // namespace

void claim_pinned_addresses(const capture::Manifest& manifest) {
  for (const Range each : pinned_pages(manifest)) {
    constexpr int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(as_pointer(each.start), each.size, PROT_READ | PROT_WRITE, flags, -1, 0) !=
        as_pointer(each.start))
      throw lacks_addresses(each);
  }
}

void restore_memory(const capture::Reader& capture, int device) {
  const capture::Manifest& manifest = capture.manifest();
  // Only a large reservation has a say in its address, so these are as large as the program's were.
  for (const Range each : manifest.reserved) {
    CUdeviceptr start = 0;
    DRIVER(cuMemAddressReserve)(&start, each.size, 0, each.start, 0);
    if (start != each.start) throw lacks_addresses(each);
  }
  check_room(manifest);
  std::vector<Block> blocks;
  for (const capture::Mapped& each : manifest.mapped) blocks.push_back(map_zeros(each.range, device));
  for (const Range each : pinned_pages(manifest))
    DRIVER(cuMemHostRegister_v2)(as_pointer(each.start), each.size, CU_MEMHOSTREGISTER_DEVICEMAP);

  for (const capture::Buffer& buffer : manifest.buffers) {
    for (const capture::Piece& each : buffer.data.pieces) {
      const std::string bytes = capture.read(each);
      if (buffer.is_pinned) {
        std::memcpy(as_pointer(buffer.address + each.at), bytes.data(), bytes.size());
      } else {
        DRIVER(cuMemcpyHtoD_v2)(buffer.address + each.at, bytes.data(), bytes.size());
      }
    }
  }
  DRIVER(cuCtxSynchronize)();
  restore_textures(manifest.textures, blocks);
  for (const capture::Mapped& each : manifest.mapped) {
    if (each.is_read_only) set_access(each.range, device, CU_MEM_ACCESS_FLAGS_PROT_READ);
  }
}

}  // namespace unstick::cli::replay
