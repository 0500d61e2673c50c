#pragma once

#include "objects/core/context.hpp"
#include "objects/core/launch_log.hpp"
#include "objects/memory/device_heap.hpp"

/// `cuMemAlloc`, done with memory that can be passed from one instance to the next by descriptor.
/// Whatever can fail throws `driver::Failure`.
namespace unstick::objects::device_memory {

/// Nothing if this device has no such memory.
std::optional<uint64_t> allocate(Context& context, size_t size, const CallStack* callers);

/// For the variables of the context's modules. Null if this device has no such memory.
DeviceHeap* heap_for_variables(Context& context);

/// Makes the mappings of `owner` agree with which contexts have peer access to it.
void update_access(Context& owner);

void forget(Context& context);

/// Gives back what was kept for reuse. False if there was nothing.
bool trim();

}  // namespace unstick::objects::device_memory
