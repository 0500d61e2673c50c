#pragma once

namespace unstick::cli {

/// `unstick doctor`: prints what works on each device, and returns whether everything does.
/// Throws `Failure`.
bool run_doctor();

}  // namespace unstick::cli
