#pragma once

namespace unstick {

/// Out of line, so that a launch has no call to make for each object that it uses.
template <class T>
[[gnu::noinline]] T* make_immortal() {
  return new T();
}

/// The process's one `T`, made on first use and never destroyed: programs call CUDA from their own
/// static destructors, which may run after ours.
template <class T>
[[gnu::always_inline]] inline T& immortal() {
  static T* const object = make_immortal<T>();
  return *object;
}

}  // namespace unstick
