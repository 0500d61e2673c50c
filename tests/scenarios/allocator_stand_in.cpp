#include "stand_ins.hpp"

CUresult poll_in_CachingHostAllocator(CUevent event) { return cuEventQuery(event); }
