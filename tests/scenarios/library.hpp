#pragma once

#include <unstick/unstick.hpp>

#include "harness.hpp"

// Other scenarios of this program must run without unstick, so these come with the launcher.
#pragma weak unstick_attempt
#pragma weak unstick_begin_deadline
#pragma weak unstick_device_limits
#pragma weak unstick_end_deadline
#pragma weak unstick_error_event
#pragma weak unstick_error_message
#pragma weak unstick_for_each_chunk
#pragma weak unstick_health
#pragma weak unstick_largest_block
#pragma weak unstick_last_event
#pragma weak unstick_subscribe
#pragma weak unstick_unsubscribe
#pragma weak unstick_would_decline

namespace scenario {

inline unstick::Buffer words_at(CUdeviceptr address, size_t count = 1) {
  return {reinterpret_cast<unsigned*>(address), count};
}

/// What `body` throws, which must be an `Exception`.
template <class Exception>
Exception thrown_by(const std::function<void()>& body) {
  try {
    body();
  } catch (const Exception& thrown) {
    return thrown;
  }
  ADD_FAILURE() << "nothing was thrown";
  return Exception("");
}

inline std::string invalid_because(const std::function<void()>& body) {
  return thrown_by<std::invalid_argument>(body).what();
}

inline unstick::Event event_of(const unstick::Error& error) {
  return error.event().value_or(unstick::Event());
}

}  // namespace scenario
