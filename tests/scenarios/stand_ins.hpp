#pragma once

#include <cuda.h>

#include <atomic>

/// Libraries that have the names of real ones, and wait as those do.
extern "C" {

/// In libcufft. The first fills in a table, and the second swallows what a wait for the context returns.
CUresult plan_in_cufft(CUdeviceptr table) asm("cufftPlanStandIn");
void swallow_in_cufft();

/// Allocates the table too.
CUresult plan_anew_in_cufft(CUdeviceptr* table) asm("cufftPlanAnewStandIn");

/// As cuRAND does, it fills in a table when it first finds none, and keeps that if the call succeeds.
CUresult generate_in_curand(CUdeviceptr* table) asm("curandGenerateStandIn");

/// Like the first, but it is not part of making a plan.
CUresult execute_in_cufft(CUdeviceptr output, CUstream stream);

/// In libcublas. It polls `workspace`, copies a word to the host and records `workspace`, under a lock that
/// it keeps if a step fails. An error from the event becomes `CUDA_ERROR_ILLEGAL_STATE`.
CUresult dot_in_cublas(CUevent workspace, CUdeviceptr word, unsigned* result) asm("cublasSdotStandIn");

/// Asks for the tables of the driver that a static runtime asks for.
void start_cublas();

/// In libc10_cuda.so.
CUresult poll_in_allocator(CUevent event) asm("poll_in_CachingHostAllocator");
CUresult allocate_in_allocator(CUdeviceptr* start, size_t size);

/// In xla_cuda_plugin.so. It runs a kernel of one pointer and two numbers, and a host function then makes the
/// outcome 1, or minus the code of an error. So does an error from a call.
void xla_execute(CUfunction kernel, CUstream stream, CUdeviceptr word, std::atomic<int>* outcome);
CUresult xla_monitor(CUstream stream);

/// As XLA runs a loop whose condition stays true: it returns the first error, or else gives up.
CUresult xla_loop(CUfunction kernel, CUstream stream, CUdeviceptr word);
}
