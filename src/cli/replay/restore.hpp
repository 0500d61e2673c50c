#pragma once

#include "capture/reader.hpp"

/// Gives this process a capture's memory and textures, at the addresses and numbers that they had. All of it
/// lasts until the process ends. Whatever can fail throws.
namespace unstick::cli::replay {

/// Call this before the driver starts, or the driver might take those addresses.
void claim_pinned_addresses(const capture::Manifest& manifest);

/// A context of `device` must be current.
void restore_memory(const capture::Reader& capture, int device);

}  // namespace unstick::cli::replay
