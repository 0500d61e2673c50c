#pragma once

#include <dlfcn.h>

namespace unstick {

/// Returns once the dynamic loader's lock is free. A thread holds it while it is in a library's constructor.
inline void wait_for_loader_lock() {
  Dl_info unused{};
  dladdr(&unused, &unused);
}

}  // namespace unstick
