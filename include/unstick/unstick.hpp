// unstick for C++17, over the C interface. The manual is docs/cpp.md.
#pragma once

#include <unstick/unstick.h>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace unstick {

using Seconds = std::chrono::duration<double>;

/// One thing that unstick has reported.
struct Event {
  uint64_t number = 0;  ///< 1 for the process's first.
  std::string kind;     ///< "fault", "deadline", "launch_refused" and so on, as in the report.
  std::string error;    ///< Such as "CUDA_ERROR_ILLEGAL_ADDRESS"; empty if there was none.
  std::string kernel;   ///< Demangled; empty unless the kernel is certain.
  std::string text;     ///< The paragraph for people.
  std::string json;     ///< The line for the report, with every detail.
  int device = 0;
  bool recovered = false;
};

/// The base of all that is thrown here, but for `std::invalid_argument`.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& what, std::optional<Event> event = std::nullopt)
      : std::runtime_error(what), event_(std::make_shared<const std::optional<Event>>(std::move(event))) {}

  const std::optional<Event>& event() const noexcept { return *event_; }

 private:
  std::shared_ptr<const std::optional<Event>> event_;  // Copying an exception must not throw.
};

// clang-format off
struct Fault : Error { using Error::Error; };
struct Timeout : Error { using Error::Error; };
struct OutOfMemory : Error { using Error::Error; };
struct LaunchRefused : Error { using Error::Error; };
struct Cancelled : Error { using Error::Error; };
struct Unprotected : Error { using Error::Error; };    ///< No work has been started.
struct NotRolledBack : Error { using Error::Error; };  ///< An attempt's buffers are as its failure left them.
// clang-format on

/// `count` elements of device memory, or with a `void*`, bytes.
struct Buffer : unstick_buffer {
  template <class T, class Count, class = std::enable_if_t<std::is_integral_v<Count>>>
  Buffer(T* start, Count count) : unstick_buffer{start, 0} {
    constexpr size_t each = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
    // A count that is negative or too large is then refused, as any past its allocation is.
    if (__builtin_mul_overflow(count, each, &bytes)) bytes = SIZE_MAX;
  }
};

struct AttemptOptions {
  CUstream_st* stream = nullptr;                   ///< The buffers are saved in this stream's order.
  unsigned retries = 0;                            ///< After a fault or a timeout; at most 1,000.
  std::optional<Seconds> deadline = std::nullopt;  ///< For each launch.
};

/// Is given how many of the items are done. Returns false to cancel.
using Progress = std::function<bool(uint64_t done, uint64_t count)>;

struct ChunkOptions {
  CUstream_st* stream = nullptr;
  Progress progress = nullptr;
};

namespace detail {

inline std::optional<Event> copy_of(const unstick_event* event) {
  if (event == nullptr) return std::nullopt;
  const auto text = [](const char* given) { return given != nullptr ? given : ""; };
  return Event{event->number, event->kind, text(event->error), text(event->kernel),
               event->text,   event->json, event->device,      event->recovered != 0};
}

template <class Exception>
[[noreturn]] void raise() {
  throw Exception(unstick_error_message(), copy_of(unstick_error_event()));
}

/// `thrown` is what the program's own code threw. If a failure of the GPU caused that exception, the failure
/// is thrown instead.
inline void check(unstick_status status, const std::exception_ptr& thrown = nullptr) {
  if (thrown && (status == UNSTICK_FAILED || status == UNSTICK_CANCELLED)) std::rethrow_exception(thrown);
  // clang-format off
  switch (status) {
    case UNSTICK_OK: return;
    case UNSTICK_FAULT: raise<Fault>();
    case UNSTICK_TIMEOUT: raise<Timeout>();
    case UNSTICK_OUT_OF_MEMORY: raise<OutOfMemory>();
    case UNSTICK_LAUNCH_REFUSED: raise<LaunchRefused>();
    case UNSTICK_CANCELLED: raise<Cancelled>();
    case UNSTICK_INVALID_ARGUMENT: throw std::invalid_argument(unstick_error_message());
    case UNSTICK_UNPROTECTED: raise<Unprotected>();
    case UNSTICK_NOT_ROLLED_BACK: raise<NotRolledBack>();
    default: raise<Error>();
  }
  // clang-format on
}

// What follows differs with whether the CUDA runtime's header came first, so the two forms have two names.
#ifdef CUDART_VERSION
inline namespace with_runtime {

/// The runtime keeps a thread's last error until it is asked for.
inline int take_runtime_error() {
  const cudaError_t error = cudaGetLastError();
  return error != cudaErrorNotReady ? error : cudaSuccess;
}

/// An error left from before would be taken for the work's, or hide it. A wait has already reported a fault's
/// error, but any other may be news to the program.
inline void refuse_earlier_error() {
  const auto error = static_cast<cudaError_t>(take_runtime_error());
  const bool is_fault = error == cudaErrorIllegalAddress || error == cudaErrorLaunchTimeout ||
                        error == cudaErrorAssert ||
                        (error >= cudaErrorHardwareStackError && error <= cudaErrorLaunchFailure);
  if (error == cudaSuccess || is_fault) return;
  throw Error(std::string("nothing was started, since cudaGetLastError() held an earlier error: ") +
              cudaGetErrorName(error));
}
#else
inline namespace without_runtime {

inline int take_runtime_error() { return 0; }
inline void refuse_earlier_error() {}
#endif

/// Takes the program's function across the C interface, which no exception may cross.
template <class Function>
struct Crossing {
  template <class... Arguments>
  int call(Arguments... arguments) noexcept {
    int result = 0;
    thrown = nullptr;
    try {
      if constexpr (std::is_void_v<decltype(function(arguments...))>) {
        function(arguments...);
      } else {
        static_assert(std::is_enum_v<decltype(function(arguments...))>,
                      "the work must return nothing, a cudaError_t or a CUresult");
        result = function(arguments...);
      }
    } catch (...) {
      thrown = std::current_exception();
      result = -1;
    }
    const int unchecked = take_runtime_error();
    return result != 0 ? result : unchecked;
  }

  Function& function;
  const Progress* progress = nullptr;
  std::exception_ptr thrown = nullptr;
};

}  // namespace with_runtime, or without_runtime
}  // namespace detail

/// Runs `work` and waits for all that it queued. If that fails, or `work` throws, `buffers` are put back as
/// they were.
template <class Work>
void attempt(const std::vector<Buffer>& buffers, Work&& work, const AttemptOptions& options = {}) {
  const std::vector<unstick_buffer> plain(buffers.begin(), buffers.end());
  detail::refuse_earlier_error();
  using Crossing = detail::Crossing<Work>;
  Crossing crossing{work};
  const unstick_status status = unstick_attempt(
      plain.data(), plain.size(), options.stream, options.retries,
      options.deadline ? options.deadline->count() : UNSTICK_USUAL_DEADLINE,
      [](void* user) { return static_cast<Crossing*>(user)->call(); }, &crossing);
  detail::check(status, crossing.thrown);
}

/// Calls `launch(begin, end)` on consecutive ranges of `count` items, each sized to take less than `budget`,
/// and waits for each.
template <class Launch>
void for_each_chunk(uint64_t count, Seconds budget, Launch&& launch, const ChunkOptions& options = {}) {
  detail::refuse_earlier_error();
  using Crossing = detail::Crossing<Launch>;
  Crossing crossing{launch, &options.progress};
  const unstick_chunk chunk = [](void* user, uint64_t begin, uint64_t end) {
    return static_cast<Crossing*>(user)->call(begin, end);
  };
  const unstick_progress progress = [](void* user, uint64_t done, uint64_t all) {
    Crossing& own = *static_cast<Crossing*>(user);
    try {
      return !*own.progress || (*own.progress)(done, all) ? 0 : 1;
    } catch (...) {
      own.thrown = std::current_exception();
      return 1;
    }
  };
  const unstick_status status =
      unstick_for_each_chunk(count, budget.count(), options.stream, chunk, progress, &crossing);
  detail::check(status, crossing.thrown);
}

inline std::optional<Event> last_event() { return detail::copy_of(unstick_last_event()); }

/// While the subscription lives, `listener` is called for each new event, by a thread on which CUDA may be
/// used. The listener must not throw.
class [[nodiscard]] Subscription {
 public:
  explicit Subscription(std::function<void(const Event&)> listener) : listener_(std::move(listener)) {
    detail::check(unstick_subscribe(listener_ ? call : nullptr, this));
  }
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() { unstick_unsubscribe(call, this); }

 private:
  static void call(void* self, const unstick_event* event) {
    // A copy, since the listener may end its own subscription.
    const auto listener = static_cast<Subscription*>(self)->listener_;
    listener(*detail::copy_of(event));
  }

  const std::function<void(const Event&)> listener_;
};

struct Health {
  enum class State { ready, recovering, stuck, unprotected };

  State state = State::ready;
  uint64_t recoveries = 0;
  std::string reason;         ///< Why the process is unprotected.
  std::string would_decline;  ///< Why a fault would be left sticky, if that is known already.

  bool is_ready() const { return state == State::ready; }
};

/// Waits for nothing and doesn't touch the GPU.
inline Health health() {
  Health now;
  now.state = static_cast<Health::State>(unstick_health(&now.recoveries));
  if (now.state == Health::State::unprotected) now.reason = unstick_error_message();
  if (const char* why = unstick_would_decline()) now.would_decline = why;
  return now;
}

using Limits = unstick_limits;

inline Limits device_limits(int device = 0) {
  Limits limits{};
  detail::check(unstick_device_limits(device, &limits, sizeof limits));
  return limits;
}

/// The most threads that a block of `kernel` can have, if each needs so many bytes of dynamic shared memory.
inline int largest_block(CUfunc_st* kernel, size_t shared_bytes_per_thread = 0) {
  int threads = 0;
  detail::check(unstick_largest_block(kernel, shared_bytes_per_thread, &threads));
  return threads;
}

#ifdef CUDART_VERSION
template <class... Parameters>
int largest_block(void (*kernel)(Parameters...), size_t shared_bytes_per_thread = 0) {
  cudaFunction_t function = nullptr;
  const cudaError_t result = cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(kernel));
  if (result == cudaSuccess) return largest_block(function, shared_bytes_per_thread);
  cudaGetLastError();
  throw Error(std::string("the kernel can't be loaded: ") + cudaGetErrorString(result));
}
#endif

}  // namespace unstick
