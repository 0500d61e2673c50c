#pragma once

#include "objects/memory/allocations.hpp"

/// `cuIpcGetMemHandle` for unstick's own memory, which the driver's version doesn't cover. The handle tells
/// another process under unstick how to ask this one for the memory's descriptor. Whatever can fail throws
/// `driver::Failure`.
namespace unstick::objects::sharing {

CUipcMemHandle offer(const allocations::Allocation& allocation);

bool is_offered(uint64_t start);

/// The allocation at `start` is being freed.
void withdraw(uint64_t start);

bool is_ours(const CUipcMemHandle& handle);
uint64_t open(Context& context, const CUipcMemHandle& handle);
void close(uint64_t start);

void forget(const Context& context);

}  // namespace unstick::objects::sharing
