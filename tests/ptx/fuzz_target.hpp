#pragma once

#include <string_view>

namespace unstick::ptx {

/// Gives the bytes to every reader and pass, and says whether a kernel came through all of them. Throws
/// only for a defect: an exception that no caller expects, or a pass whose output is wrong.
bool exercise(std::string_view image);

}  // namespace unstick::ptx
