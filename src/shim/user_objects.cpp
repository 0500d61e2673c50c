#include "shim/user_objects.hpp"

#include <climits>

namespace unstick::shim {

CUresult create_user_object(Target<CUuserObject*, void*, CUhostFn, unsigned, unsigned>, CUuserObject* object,
                            void* data, CUhostFn destructor, unsigned references, unsigned flags) {
  if (object == nullptr || destructor == nullptr || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  *object = state::UserObject::create(data, destructor, references);
  return CUDA_SUCCESS;
}

CUresult retain_user_object(Target<CUuserObject, unsigned>, CUuserObject object, unsigned count) {
  state::UserObject::retain(object, count);
  return CUDA_SUCCESS;
}

CUresult release_user_object(Target<CUuserObject, unsigned>, CUuserObject object, unsigned count) {
  state::UserObject::release(object, count);
  return CUDA_SUCCESS;
}

CUresult retain_in_graph(Target<CUgraph, CUuserObject, unsigned, unsigned>, CUgraph graph,
                         CUuserObject object, unsigned count, unsigned flags) {
  if (count == 0 || count > INT_MAX || flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
  const std::shared_ptr<state::UserObject> known = state::UserObject::of(object);
  state::GraphNotes& notes = state::Graph::notes_of({graph});
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) state::UserObject::release(object, count);
  notes.references[known] += count;
  return CUDA_SUCCESS;
}

CUresult release_from_graph(Target<CUgraph, CUuserObject, unsigned>, CUgraph graph, CUuserObject object,
                            unsigned count) {
  state::GraphNotes::References& references = state::Graph::notes_of({graph}).references;
  const auto found = references.find(state::UserObject::of(object));
  if (found == references.end() || count == 0 || count > found->second) return CUDA_ERROR_INVALID_VALUE;
  found->second -= count;
  if (found->second == 0) references.erase(found);
  return CUDA_SUCCESS;
}

}  // namespace unstick::shim
