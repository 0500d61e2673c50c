#pragma once

#include "driver/loaded_code.hpp"

/// Undocumented: where a CUDA runtime that is linked statically lies, even in a stripped file. The runtime is
/// one object file, and so is contiguous. Its public functions follow the code that asks for the private
/// tables.
namespace unstick::driver::static_runtime {

/// `caller` has called `cuGetExportTable`.
void record_caller(uint64_t caller);

/// Whether the address may be in a public function of the runtime, as far as its place and its name say.
bool may_hold(const LoadedObject& object, uint64_t address);

}  // namespace unstick::driver::static_runtime
