#pragma once

namespace unstick {

/// The process's one `T`, made on first use and never destroyed: programs call CUDA from their own
/// static destructors, which may run after ours.
template <class T>
T& immortal() {
  static T* const object = new T();
  return *object;
}

}  // namespace unstick
