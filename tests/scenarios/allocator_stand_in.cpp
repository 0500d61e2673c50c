#include "stand_ins.hpp"

CUresult poll_in_allocator(CUevent event) { return cuEventQuery(event); }
