#include "intercept/calls/user_objects.hpp"

#include <climits>

namespace unstick::intercept {

CUresult create_user_object(Target<CUuserObject*, void*, CUhostFn, unsigned, unsigned>, CUuserObject* object,
                            void* data, CUhostFn destructor, unsigned references, unsigned flags) {
  if (object == nullptr || destructor == nullptr || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  *object = objects::UserObject::create(data, destructor, references);
  return CUDA_SUCCESS;
}

CUresult retain_user_object(Target<CUuserObject, unsigned>, CUuserObject object, unsigned count) {
  objects::UserObject::retain(object, count);
  return CUDA_SUCCESS;
}

CUresult release_user_object(Target<CUuserObject, unsigned>, CUuserObject object, unsigned count) {
  objects::UserObject::release(object, count);
  return CUDA_SUCCESS;
}

CUresult retain_in_graph(Target<CUgraph, CUuserObject, unsigned, unsigned>, CUgraph graph,
                         CUuserObject object, unsigned count, unsigned flags) {
  if (count == 0 || count > INT_MAX || flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
  const std::shared_ptr<objects::UserObject> known = objects::UserObject::of(object);
  objects::GraphNotes& notes = objects::Graph::notes_of({graph});
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) objects::UserObject::release(object, count);
  notes.references[known] += count;
  return CUDA_SUCCESS;
}

CUresult release_from_graph(Target<CUgraph, CUuserObject, unsigned>, CUgraph graph, CUuserObject object,
                            unsigned count) {
  objects::GraphNotes::References& references = objects::Graph::notes_of({graph}).references;
  const auto found = references.find(objects::UserObject::of(object));
  if (found == references.end() || count == 0 || count > found->second) return CUDA_ERROR_INVALID_VALUE;
  found->second -= count;
  if (found->second == 0) references.erase(found);
  return CUDA_SUCCESS;
}

}  // namespace unstick::intercept
