#include "cli/limits.hpp"

namespace unstick::cli {

Limits query_limits() {
  const int count = driver::start();
  Limits limits{.driver = driver::version(), .devices = {}};
  for (int ordinal = 0; ordinal < count; ++ordinal) limits.devices.push_back(query_device(ordinal));
  return limits;
}

}  // namespace unstick::cli
