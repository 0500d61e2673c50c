#include "stand_ins.hpp"

CUresult poll_in_allocator(CUevent event) { return cuEventQuery(event); }
CUresult allocate_in_allocator(CUdeviceptr* start, size_t size) { return cuMemAlloc(start, size); }
