#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Module images as the driver takes them: a fat binary, a cubin, or PTX text.
namespace unstick::ptx {

/// Nothing is unpacked to more than this.
inline constexpr size_t largest_unpacked_image = size_t{1} << 30;

/// The driver's loading calls take no length, so the length has to be read from the image's own headers. Only
/// for an image that the driver has accepted. PTX text includes its NUL.
std::string_view image_at(const void* start);

/// If `start` is the descriptor that nvcc puts in a program, the fat binary that it points to,
/// followed by those that were linked into it. Otherwise empty.
std::vector<std::string_view> unwrap(const void* start);

/// What a fat binary was built for, as nvcc names it; nothing for other images. Throws `Malformed`.
std::vector<std::string> targets_of(std::string_view image);

/// The machine code that a GPU would run. `architecture` is 90 for sm_90. Throws `Malformed`, also if
/// two entries suit the GPU equally well, since the driver's choice between them is not known.
std::optional<std::string> cubin_for(std::string_view image, unsigned architecture);

/// The PTX from which that GPU's code was or will be compiled, if the image has it. Throws `Malformed`.
std::optional<std::string> ptx_for(std::string_view image, unsigned architecture);

/// The options that ptxas was given for that PTX, as far as the image says. Throws `Malformed`.
std::string_view ptxas_options_for(std::string_view image, unsigned architecture);

}  // namespace unstick::ptx
