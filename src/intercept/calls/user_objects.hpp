#pragma once

#include "intercept/guarded.hpp"
#include "intercept/policy.hpp"
#include "objects/graphs/user_object.hpp"

namespace unstick::intercept {

/// For a call that may drop the last reference to a user object. As in the driver, the destructor runs before
/// the call returns; but outside the `CallScope`, so that the destructor may do anything.
template <class Base>
struct EndsUserObjects : Base {
  static constexpr bool guards_itself = true;

  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    return objects::UserObject::with_destructors(
        [&] { return guarded(target.site, Base::needs, [&] { return Base::run(target, args...); }); });
  }
};

CUresult create_user_object(Target<CUuserObject*, void*, CUhostFn, unsigned, unsigned> target,
                            CUuserObject* object, void* data, CUhostFn destructor, unsigned references,
                            unsigned flags);
CUresult retain_user_object(Target<CUuserObject, unsigned> target, CUuserObject object, unsigned count);
CUresult release_user_object(Target<CUuserObject, unsigned> target, CUuserObject object, unsigned count);
CUresult retain_in_graph(Target<CUgraph, CUuserObject, unsigned, unsigned> target, CUgraph graph,
                         CUuserObject object, unsigned count, unsigned flags);
CUresult release_from_graph(Target<CUgraph, CUuserObject, unsigned> target, CUgraph graph,
                            CUuserObject object, unsigned count);

}  // namespace unstick::intercept
