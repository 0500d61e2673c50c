// The shim's exported functions, all generated from calls.def.

#include "intercept/calls/arrays.hpp"
#include "intercept/calls/contexts.hpp"
#include "intercept/calls/events.hpp"
#include "intercept/calls/functions.hpp"
#include "intercept/calls/graphs.hpp"
#include "intercept/calls/host_functions.hpp"
#include "intercept/calls/launches.hpp"
#include "intercept/calls/lookup.hpp"
#include "intercept/calls/memory.hpp"
#include "intercept/calls/modules.hpp"
#include "intercept/calls/newer_calls.hpp"
#include "intercept/calls/pointers.hpp"
#include "intercept/calls/pools.hpp"
#include "intercept/calls/questions.hpp"
#include "intercept/calls/shared_events.hpp"
#include "intercept/calls/streams.hpp"
#include "intercept/calls/transfers.hpp"
#include "intercept/calls/untyped.hpp"
#include "intercept/calls/values.hpp"
#include "intercept/calls/virtual_memory.hpp"
#include "intercept/first_try.hpp"
#include "intercept/guarded.hpp"
#include "intercept/short_path.hpp"
#include "intercept/start_up.hpp"

namespace unstick::intercept {
namespace {

template <class Rule, class... Args>
[[gnu::always_inline]] inline CUresult enter_inline(driver::Symbol& symbol, bool per_thread, Args... args) {
  const Mode now = mode();
  if (now == Mode::broken && !is_driver_unsupported()) [[unlikely]] {
    // Programs print this without checking.
    if constexpr (OneOf<const char**, Args...> && std::is_same_v<Rule, Constant>) {
      if (const char** text = first_of<const char**>(args...)) *text = "unstick could not start";
    }
    return start_up_failure().code();
  }
  Site site{symbol, per_thread};
  const Target<Args...> target(site);
  if (now != Mode::running) [[unlikely]] {
    return target.raw(args...);
  }
  const auto body = [=]() __attribute__((always_inline)) { return Rule::run(target, args...); };
  if constexpr (Rule::is_inlined) return guarded_inline(site, Rule::needs, body);
  return Rule::guards_itself ? caught(body) : guarded(site, Rule::needs, body);
}

template <class Rule, class... Args>
[[gnu::noinline]] CUresult enter(driver::Symbol& symbol, bool per_thread, Args... args) {
  return enter_inline<Rule>(symbol, per_thread, args...);
}

/// With all of it inlined, the compiler leaves out what the policy doesn't use of the `Site`.
template <class Rule, class... Args>
[[gnu::flatten, gnu::noinline]] CUresult enter_frequent(driver::Symbol& symbol, bool per_thread,
                                                        Args... args) {
  const bool has_succeeded = succeeds_by_short_path([&] {
    Site site{symbol, per_thread};
    return Rule::run(Target<Args...>(site), args...);
  });
  return has_succeeded ? CUDA_SUCCESS : enter<Rule>(symbol, per_thread, args...);
}

template <driver::Name name, class Rule, class Signature>
struct Entry;

template <driver::Name name, class Rule, class... Args>
struct Entry<name, Rule, CUresult(Args...)> {
  static CUresult call(Args... args) {
    constexpr std::string_view text = name.text;
    constexpr bool per_thread = text.ends_with("_ptsz") || text.ends_with("_ptds");
    if constexpr (requires { Rule::recall(args...); }) {
      if (Rule::recall(args...)) return CUDA_SUCCESS;
    }
    if constexpr (Rule::is_frequent) {
      return enter_frequent<Rule>(driver::symbol<name>, per_thread, args...);
    } else if constexpr (Rule::is_inlined) {
      return enter_inline<Rule>(driver::symbol<name>, per_thread, args...);
    } else {
      return enter<Rule>(driver::symbol<name>, per_thread, args...);
    }
  }
};

}  // namespace

#define ROW(name, Signature, ...) \
  {#name, reinterpret_cast<const void*>(&Entry<#name, __VA_ARGS__, Signature>::call)},
#define CALL(name, ...) ROW(name, decltype(::name), __VA_ARGS__)
#define UNDECLARED(name, ...) ROW(name, UntypedSignature, Untyped<__VA_ARGS__>)

extern "C" [[gnu::used]] const Export unstick_exports[] = {
#include "intercept/calls.def"
};

std::span<const Export> all_exports() { return unstick_exports; }

}  // namespace unstick::intercept

// C++ can't define a function of a given type, so each exported name is a jump through its row.
#undef CALL
#undef UNDECLARED
#define CALL(name, ...) "define_export " #name "\n"
#define UNDECLARED(name, ...) CALL(name, )

static_assert(sizeof(unstick::intercept::Export) == 16 && offsetof(unstick::intercept::Export, entry) == 8);

asm(R"(
  .pushsection .text
  .set row, 0
  .macro define_export name
    .globl \name
    .type \name, @function
    .balign 16
    \name:
    endbr64
    jmp *(unstick_exports + 16 * row + 8)(%rip)
    .size \name, . - \name
    .set row, row + 1
  .endm
)"
#include "intercept/calls.def"
    ".popsection");

/// Tells a shim that is looking for the driver that this library is not it.
extern "C" [[gnu::visibility("default")]] const bool unstick_shim = true;
