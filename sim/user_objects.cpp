// What a program gives its graphs to keep alive.

#include "graphs.hpp"

namespace unstick::sim {
namespace {

struct UserObject : Resource {
  using Handle = CUuserObject;
  std::vector<Reference> references;  ///< The program's own.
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
    *handle = handle_of(object);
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
    auto& references = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE).references;
    const size_t moved = flags == CU_GRAPH_USER_OBJECT_MOVE ? count : 0;
    require(count != 0 && !references.empty() && moved <= references.size());
    graph_of(graph).references.push_back(references.back());
    references.resize(references.size() - moved);
  });
}

}  // namespace unstick::sim
