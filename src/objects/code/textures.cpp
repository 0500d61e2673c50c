#include "objects/code/textures.hpp"

#include "objects/code/constants.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::textures {
namespace {

struct Entry {
  Texture texture;
  std::optional<std::weak_ptr<void>>
      array;  ///< Set if the texture reads an array of unstick's, which may be freed first.
};

struct Numbered {
  Mutex<LockKind::textures> mutex;
  std::map<Context*, std::map<uint64_t, Entry>, std::less<>> by_context;
};

uint64_t make(const Texture& texture) {
  CUDA_RESOURCE_DESC resource = texture.resource;
  auto& of = resource.res;
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) {
    of.array.hArray = registry<Array>().driver_handle_for({of.array.hArray});
  } else if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    of.mipmap.hMipmappedArray = registry<Mipmap>().driver_handle_for({of.mipmap.hMipmappedArray});
  } else {
    uint64_t address = of.linear.devPtr;  // A pitched resource begins the same way.
    constants::resolve(address);
    of.linear.devPtr = address;
  }
  CUtexObject number = 0;
  if (texture.sampling) {
    DRIVER(cuTexObjectCreate)
        .or_throw(&number, &resource, &*texture.sampling, texture.view ? &*texture.view : nullptr);
  } else {
    DRIVER(cuSurfObjectCreate).or_throw(&number, &resource);
  }
  return number;
}

std::shared_ptr<void> array_of(const CUDA_RESOURCE_DESC& resource) {
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) return registry<Array>().share({resource.res.array.hArray});
  if (resource.resType != CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) return nullptr;
  return registry<Mipmap>().share({resource.res.mipmap.hMipmappedArray});
}

/// Holds numbers that no live resource stands behind.
class Filler {
 public:
  Filler() = default;
  Filler(const Filler&) = delete;
  Filler& operator=(const Filler&) = delete;
  ~Filler() {
    if (memory_ != 0) DRIVER(cuMemFree_v2)(memory_);
  }

  uint64_t take_a_number() {
    if (memory_ == 0) DRIVER(cuMemAlloc_v2).or_throw(&memory_, sizeof(float));
    Texture texture{{}, CUDA_TEXTURE_DESC{}, std::nullopt};
    texture.resource.resType = CU_RESOURCE_TYPE_LINEAR;
    texture.resource.res.linear = {memory_, CU_AD_FORMAT_FLOAT, 1, sizeof(float)};
    return make(texture);
  }

 private:
  CUdeviceptr memory_ = 0;
};

/// Returns whether the new object is a surface, and its number.
std::pair<bool, uint64_t> make_again(const Entry& entry, Filler& filler) {
  try {
    if (!entry.array || !entry.array->expired()) return {!entry.texture.sampling, make(entry.texture)};
  } catch (const driver::Failure& failure) {
    // The texture's memory has been freed.
    if (entry.array || failure.code() != CUDA_ERROR_INVALID_VALUE) throw;
  }
  return {false, filler.take_a_number()};
}

void restore_in(Context& context, const std::map<uint64_t, Entry>& entries) {
  const driver::ScopedContext scope(context.driver_handle());
  Filler filler;
  std::vector<std::pair<bool, uint64_t>> in_gaps;
  for (const auto& [number, entry] : entries) {
    auto made = make_again(entry, filler);
    for (; made.second < number; made = make_again(entry, filler)) in_gaps.push_back(made);
    if (made.second != number)
      throw driver::Failure(CUDA_ERROR_UNKNOWN, "a texture could not be given its number again");
  }
  for (const auto& [is_surface, number] : in_gaps)
    (is_surface ? DRIVER(cuSurfObjectDestroy) : DRIVER(cuTexObjectDestroy)).or_throw(number);
}

}  // namespace

uint64_t create(Context& context, const Texture& texture) {
  Entry entry{texture, std::nullopt};
  if (const std::shared_ptr<void> array = array_of(texture.resource)) entry.array = array;
  auto& numbered = immortal<Numbered>();
  const std::lock_guard lock(numbered.mutex);
  const uint64_t number = make(texture);
  numbered.by_context[&context].insert_or_assign(number, std::move(entry));
  return number;
}

CUresult destroy(Context& context, uint64_t number, FunctionRef<CUresult()> in_driver) {
  auto& numbered = immortal<Numbered>();
  const std::lock_guard lock(numbered.mutex);
  const CUresult result = in_driver();
  if (result == CUDA_SUCCESS) numbered.by_context[&context].erase(number);
  return result;
}

std::map<uint64_t, Texture> all_in(const Context* context) {
  auto& numbered = immortal<Numbered>();
  const std::lock_guard lock(numbered.mutex);
  std::map<uint64_t, Texture> found;
  const auto entries = numbered.by_context.find(context);
  if (entries == numbered.by_context.end()) return found;
  for (const auto& [number, entry] : entries->second) {
    if (!entry.array || !entry.array->expired()) found.emplace(number, entry.texture);
  }
  return found;
}

void forget(const Context& context) {
  auto& numbered = immortal<Numbered>();
  const std::lock_guard lock(numbered.mutex);
  std::erase_if(numbered.by_context, [&](const auto& each) { return each.first == &context; });
}

void restore() {
  auto& numbered = immortal<Numbered>();
  const std::lock_guard lock(numbered.mutex);
  for (const auto& [context, entries] : numbered.by_context) restore_in(*context, entries);
}

}  // namespace unstick::objects::textures
