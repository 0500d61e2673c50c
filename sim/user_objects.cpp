// What a program gives its graphs to keep alive.

#include <algorithm>

#include "graphs.hpp"

namespace sim {
namespace {

struct UserObject : Resource {
  using Handle = CUuserObject;
  std::vector<Reference> references;  ///< The program's own.
  std::weak_ptr<void> any_reference;
};

}  // namespace

SIM_API cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destructor, unsigned count,
                           unsigned flags) {
  return enter(__func__, [&] {
    require(handle != nullptr && destructor != nullptr && count != 0);
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    auto& object = create<UserObject>({});
    object.references.assign(count, Reference(data, [&object, destructor](void* released) {
                               before_return([&object, destructor, released] {
                                 destroy(object);
                                 unlocked([&] { destructor(released); });
                               });
                             }));
    object.any_reference = object.references.front();
    *handle = handle_of(object);
  });
}

SIM_API cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return enter(__func__, [&] {
    auto& object = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE);
    require(count != 0);
    object.references.resize(object.references.size() + count, object.any_reference.lock());
  });
}

SIM_API cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return enter(__func__, [&] {
    auto& references = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE).references;
    require(count != 0 && count <= references.size());
    references.resize(references.size() - count);
  });
}

SIM_API cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count, unsigned flags) {
  return enter(__func__, [&] {
    auto& object = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE);
    const size_t moved = flags == CU_GRAPH_USER_OBJECT_MOVE ? count : 0;
    require(count != 0 && moved <= object.references.size());
    auto& references = graph_of(graph).references;
    references.resize(references.size() + count, object.any_reference.lock());
    object.references.resize(object.references.size() - moved);
  });
}

SIM_API cuGraphReleaseUserObject(CUgraph graph, CUuserObject handle, unsigned count) {
  return enter(__func__, [&] {
    const Reference wanted = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE).any_reference.lock();
    auto& references = graph_of(graph).references;
    const auto first = std::partition(references.begin(), references.end(), [&](const Reference& each) {
      return each.owner_before(wanted) || wanted.owner_before(each);
    });
    require(count != 0 && count <= references.end() - first);
    references.resize(references.size() - count);
  });
}

}  // namespace sim
