#pragma once

#include <pthread.h>

#include <utility>

namespace unstick {

/// One `T` for each thread that asks. Unlike a `thread_local T`, it can still be used from the
/// destructors of the program's own thread-locals and statics.
template <class T>
class PerThread {
 public:
  static T& get() {
    if (object_ == nullptr) [[unlikely]] {
      create();
    }
    return *object_;
  }

 private:
  [[gnu::noinline]] static void create() {
    static const pthread_key_t key = [] {
      pthread_key_t made{};
      pthread_key_create(&made, [](void*) { delete std::exchange(object_, nullptr); });
      return made;
    }();
    object_ = new T();
    pthread_setspecific(key, object_);
  }

  [[gnu::tls_model("initial-exec")]] static inline thread_local T* object_ = nullptr;
};

}  // namespace unstick
