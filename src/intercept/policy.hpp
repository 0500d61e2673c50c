#pragma once

#include <tuple>

#include "intercept/translate.hpp"

/// A policy says what the shim does for one row of `calls.def`. Its `run` is given the driver's function, as
/// a `Target`, and the program's arguments. Calling the target translates those arguments by their types.
///
/// `run` is called inside a `CallScope`, and may be called again after a recovery, so a try that fails must
/// leave nothing half done. The general policies are here, and those for one family of calls in `calls/`.
namespace unstick::intercept {

using Kind = objects::uncarried::Kind;

struct Policy {
  static constexpr Needs needs = Needs::state;
  static constexpr bool guards_itself = false;  ///< If so, `run` is called outside any `CallScope`.
  static constexpr bool is_frequent = false;
  static constexpr bool is_inlined = false;  ///< Into its entry point, with `guarded`: see first_try.hpp.
};

/// For a call that has handles among its arguments, and leaves nothing behind.
struct Translated : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    return target(args...);
  }
};

/// For a call that has no handles, and leaves nothing behind.
struct Forwarded : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    static_assert((Argument<Args>::is_plain && ...), "this call has arguments to translate");
    return target.raw(args...);
  }
};

/// Works even after a switch has failed halfway.
template <class Base>
struct Always : Base {
  static constexpr Needs needs = Needs::nothing;
};

/// Tries the short path first: see short_path.hpp. Before that, `Base` may `recall` an earlier answer.
template <class Base>
struct Frequent : Base {
  static constexpr bool is_frequent = true;
};

/// Done by one function, which takes the `Target` and then the call's arguments.
template <auto handler>
struct Recorded : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    return handler(target, args...);
  }
};

/// Done by a function that enters a `CallScope` itself, or needs no instance but the first.
template <auto handler>
struct Outside : Recorded<handler> {
  static constexpr bool guards_itself = true;
};

template <class T>
uint64_t as_key(T handle) {
  if constexpr (std::is_pointer_v<T>) {
    return address_of(handle);
  } else {
    return handle;
  }
}

/// Makes state that is not carried, and returns its handle through argument `index`.
template <Kind kind, size_t index = 0>
struct Holds : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    const CUresult result = target(args...);
    const auto* made = std::get<index>(std::tuple(args...));
    if (result == CUDA_SUCCESS && (made == nullptr || as_key(*made) != 0)) {
      objects::uncarried::hold(kind, made != nullptr ? as_key(*made) : 0, target.site.symbol.name());
    }
    return result;
  }
};

/// Ends such state, whose handle is argument `index`.
template <Kind kind, size_t index = 0>
struct Releases : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    const CUresult result = target(args...);
    if (result == CUDA_SUCCESS)
      objects::uncarried::release(kind, as_key(std::get<index>(std::tuple(args...))));
    return result;
  }
};

/// Makes state that is not carried, and whose end can't be seen.
template <Kind kind>
struct Taints : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    const CUresult result = target(args...);
    if (result == CUDA_SUCCESS) objects::uncarried::taint(kind, target.site.symbol.name());
    return result;
  }
};

/// The 32-bit interface, texture references and launches by `cuParamSet`.
using Obsolete = Taints<Kind::legacy>;

}  // namespace unstick::intercept
