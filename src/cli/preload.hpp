#pragma once

namespace unstick::cli {

/// Sets this process's environment so that the programs it starts load the shim that was installed with
/// it. Doing so twice is the same as doing it once. Throws `Failure`.
void preload_shim();

/// Takes it out again, for children. True if this process has it.
bool stop_preloading_shim();

}  // namespace unstick::cli
