#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "driver/api.hpp"
#include "support/function_ref.hpp"

/// Undocumented: the tables of private functions that `cuGetExportTable` gives to NVIDIA's runtime and
/// libraries. Those callers keep a table's address and check it, so they must be given the driver's own
/// table, with its entries redirected in place.
namespace unstick::driver {

/// What has been observed of a private function.
struct PrivateFunction {
  enum class Kind {
    unknown,    ///< What the function does may be lost in a switch.
    stateless,  ///< Leaves nothing behind, and any argument may be a handle.
    no_handles,
    takes_context,   ///< (context, ...)
    gives_context,   ///< (&context, ...)
    gives_primary,   ///< (&context, device): the primary context, not retained.
    storage_put,     ///< (context, key, value, destructor); a null context is the current one.
    storage_remove,  ///< (context, key)
    storage_get,     ///< (&value, context, key)
  };

  Kind kind = Kind::unknown;
  uintptr_t offset = 0;
};

using StorageDestructor = void (*)(CUcontext context, void* key, void* value);

/// Points the entries of a table of the first instance at what `replacement` returns for each. A table
/// is redirected once; later calls do nothing.
void redirect_table(const void* table, const CUuuid& id, FunctionRef<uintptr_t(PrivateFunction)> replacement);

/// Calls the current instance's `storage_put`. Only after that table has been redirected.
CUresult put_in_storage(CUcontext context, void* key, void* value, StorageDestructor destructor);

}  // namespace unstick::driver
