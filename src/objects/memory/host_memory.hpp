#pragma once

#include "objects/core/context.hpp"
#include "support/free_ranges.hpp"

/// Page-locked host memory. The pages belong to the process, and are registered with each instance in
/// turn. Whatever can fail throws `driver::Failure`.
namespace unstick::objects::host_memory {

/// `cuMemHostAlloc`. Nothing if this device would see registered pages at another address than the host's.
std::optional<uint64_t> allocate(Context& context, size_t size, unsigned flags);

/// The same kind of memory, for unstick's own use. The memory lasts until `free_own`, or the context's end.
void* allocate_own(Context& context, size_t size);
void free_own(Context& context, void* start, size_t size);

/// The program's own pages, which the driver has just registered or unregistered.
void mark_registered(Context& context, Range range, unsigned flags);
void mark_unregistered(uint64_t start);

bool is_registered(uint64_t address);

/// The registered ranges that are memory, and still mapped.
std::vector<Range> registered();

void forget(Context& context);

/// Registers everything with a new instance.
void restore();

}  // namespace unstick::objects::host_memory
