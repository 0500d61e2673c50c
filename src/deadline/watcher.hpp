#pragma once

#include "deadline/stopwatch.hpp"
#include "driver/background_thread.hpp"
#include "driver/instance.hpp"
#include "support/mutex.hpp"

namespace unstick::deadline {

/// Enforces deadlines, from one background thread.
///
/// Under a deadline every launch is traced, so the watcher can see which launches are running without calling
/// the driver. It looks every 1 to 10 ms, and a `Stopwatch` adds up each launch's time. When a launch
/// overruns, the watcher fires the kernel killer and then begins a recovery itself, since the program may be
/// making no calls. The program gets `CUDA_ERROR_LAUNCH_TIMEOUT`. Deadlines are refused under MPS, where
/// ending a kernel would fail the other clients too.
class Watcher {
 public:
  /// What the watcher needs from the layers above it.
  class Process {
   public:
    virtual std::vector<Running> running_launches() = 0;
    virtual void read_symbols(const objects::CallStack& callers) = 0;
    virtual bool recover(driver::Generation seen, CUresult error) = 0;
    virtual bool is_stuck() const = 0;
    virtual bool make_room() = 0;

   protected:
    ~Process() = default;
  };

  explicit Watcher(Process& process) : process_(process) {}

  /// The program has made a context. The kernel killer for its device is made at once, before the program can
  /// fill the GPU's memory. Call inside a `CallScope`.
  void record_context();

  /// The program is about to give its launches a deadline. Call inside a `CallScope`, with the driver
  /// started. Throws `driver::Failure`.
  void arm();

  /// The launch for which a kernel killer was fired in the current instance, if any.
  std::optional<Overrun> verdict();

 private:
  using Clock = std::chrono::steady_clock;
  using Duration = Stopwatch::Duration;

  void start();
  void refuse(const char* why);
  static Duration interval();
  void run();
  void look(Duration elapsed);
  bool make_ready();
  void end(const Overrun& overrun);
  /// False if the launch can't be ended yet.
  bool fire(const Overrun& overrun);
  bool without_killer();
  void warn_of(CUresult failure);
  void warn(const std::string& why);

  Process& process_;
  driver::BackgroundThread thread_;
  std::once_flag started_;
  const char* refusal_ = nullptr;
  std::atomic<CUresult> failure_ = CUDA_SUCCESS;  // Why the last killer could not be made.
  std::atomic<bool> has_warned_ = false;

  // Only the watcher's thread touches these.
  Stopwatch stopwatch_;
  driver::Generation generation_ = 0;
  Clock::time_point next_try_;
  bool has_spared_ = false;

  Mutex<LockKind::verdict> verdict_mutex_;
  std::optional<Overrun> verdict_;
  driver::Generation verdict_generation_ = 0;
};

}  // namespace unstick::deadline
