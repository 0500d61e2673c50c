#pragma once

#include "driver/export_tables.hpp"
#include "intercept/policy.hpp"

/// Functions whose signatures unstick doesn't have: those of the export tables, those of a newer driver, and
/// those declared only in the graphics headers. They are called with a copy of every register and stack word
/// that could be an argument; a word among the first six that equals an app handle is translated.
namespace unstick::intercept {

/// The arguments beyond the registers. As the last parameter, the structure lies over them.
struct StackWords {
  std::array<uintptr_t, 32> words;
};

/// What the two result registers held.
struct UntypedResult {
  uintptr_t word;
  double driver_side;
};

using Word = uintptr_t;
using UntypedSignature = CUresult(Word, Word, Word, Word, Word, Word, StackWords);

struct UntypedCall {
  std::array<Word, 6> words;
  StackWords stack;

  void translate();
};

/// Wraps a policy for an exported function that `cuda.h` doesn't declare.
template <class Base>
struct Untyped : Base {
  template <class Driver>
  static CUresult run(Driver target, Word a, Word b, Word c, Word d, Word e, Word f,
                      const StackWords& stack) {
    UntypedCall call{{a, b, c, d, e, f}, stack};
    call.translate();
    const auto& words = call.words;
    return Base::run(target, words[0], words[1], words[2], words[3], words[4], words[5], call.stack);
  }
};

/// An address that the program can call for a private function. Throws `driver::Failure` if thunks run out.
uintptr_t thunk_for(driver::PrivateFunction function);

/// The same for a public function that has no row in the table. Calling the thunk blocks recovery, by `name`.
uintptr_t thunk_for_unknown(uintptr_t offset, const char* name);

}  // namespace unstick::intercept
