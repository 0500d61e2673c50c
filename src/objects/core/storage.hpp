#pragma once

#include "driver/export_tables.hpp"
#include "objects/core/context.hpp"

/// The values that NVIDIA's runtime and libraries keep in a context. The values' destructors take the
/// runtime's own state down, so they must run when the program ends the context, and not when its instance is
/// retired.
namespace unstick::objects::storage {

CUresult put(Context& context, void* key, void* value, driver::StorageDestructor destructor);
void mark_removed(Context& context, void* key);
void forget(Context& context);

/// Puts every value into the contexts of a new instance.
void restore();

/// While one of these lives, a context that this thread ends runs no destructors.
class HeldBack {
 public:
  HeldBack();
  HeldBack(const HeldBack&) = delete;
  HeldBack& operator=(const HeldBack&) = delete;
  ~HeldBack();
};

}  // namespace unstick::objects::storage
