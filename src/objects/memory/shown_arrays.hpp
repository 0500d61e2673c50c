#pragma once

#include <cstdint>
#include <vector>

/// Some calls return pointers into the driver's own heap, which the program may read for as long as the node
/// or the capture is unchanged. The blocks that they point into are kept when their instance is retired.
namespace unstick::objects::shown_arrays {

/// Replaces what was shown of `subject` before.
void note(const void* subject, std::vector<const void*> arrays);

/// The addresses of all that the current instance has shown.
std::vector<uint64_t> evict();

}  // namespace unstick::objects::shown_arrays
