#pragma once

#include <optional>

namespace unstick::report {

/// This process's place in a job of several: as `set_rank` gave it, or else as its launcher's variables do.
std::optional<int> own_rank();

void set_rank(int rank);

}  // namespace unstick::report
