#pragma once

#include <memory>

#include "driver/api.hpp"
#include "support/function_ref.hpp"

namespace unstick::objects {

/// One of the program's user objects. No instance knows of it, so retiring an instance can't end it. The
/// program's destructor runs once the last owner has let go. Whatever can fail throws `driver::Failure`.
class UserObject {
 public:
  static CUuserObject create(void* data, CUhostFn destructor, unsigned references);
  static std::shared_ptr<UserObject> of(CUuserObject handle);

  /// These count the program's own references.
  static void retain(CUuserObject handle, unsigned count);
  static void release(CUuserObject handle, unsigned count);

  /// Runs `call`, and then the destructors of the objects that ended during the call. The caller must hold no
  /// lock, and `call` must not throw. For an object that ends anywhere else, a thread of unstick's runs the
  /// destructor.
  static CUresult with_destructors(FunctionRef<CUresult()> call);

  UserObject(void* data, CUhostFn destructor) : data_(data), destructor_(destructor) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject();

 private:
  void* const data_;
  const CUhostFn destructor_;
};

}  // namespace unstick::objects
