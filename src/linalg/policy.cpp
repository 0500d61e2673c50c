#include "linalg/policy.hpp"

#include <iomanip>
#include <sstream>

#include "linalg/cpu.hpp"

namespace unstick::linalg {
namespace {

std::string in_bytes(size_t bytes) {
  std::ostringstream text;
  text << bytes << " bytes (" << std::fixed << std::setprecision(1) << static_cast<double>(bytes) / (1 << 20)
       << " MiB)";
  return text.str();
}

std::string shortage(const std::string& job, const Plan& plan, const char* place) {
  if (plan.bytes == SIZE_MAX)
    return job + " is too large for the " + place + "'s library, whatever the memory";
  return job + " needs at least " + in_bytes(plan.bytes) + " of the " + place + "'s memory, and " +
         in_bytes(plan.available) + " are available";
}

template <class T>
Plan plan_within(size_t limit, Job<T>& job, Device<T>& device, const char* place) {
  Plan plan;
  plan.available = std::min(device.available(), limit);
  const Index room = greatest(0, plan.available / sizeof(T),
                              [&](Index size) { return device.bytes_for(size) <= plan.available; });
  const Need need = job.plan(device, room);
  plan.method = need.method;
  plan.bytes = need.elements ? device.bytes_for(*need.elements) : SIZE_MAX;
  if (plan.method == Method::cpu) plan.reason = shortage(job.name(), plan, place);
  return plan;
}

/// Carries what the callback has asked for past all that would take it for a failure of the GPU.
struct Stop : std::exception {};

/// Reports progress to the program's callback. A retry doesn't take the count back, and only the end brings
/// the count to the whole.
class Gauge {
 public:
  explicit Gauge(const Progress& progress) : progress_(progress) {}

  void show(double share) {
    shown_ = std::clamp(static_cast<uint64_t>(share * whole), shown_, whole - 1);
    bool goes_on = true;
    try {
      goes_on = !progress_ || progress_(shown_, whole);
    } catch (...) {
      stop_ = std::current_exception();
    }
    if (!goes_on) stop_ = std::make_exception_ptr(Cancelled("cancelled by the progress callback"));
    throw_if_stopped();
  }

  /// For after a failure of the GPU, which may have hidden the first `Stop`.
  void throw_if_stopped() const {
    if (stop_) throw Stop();
  }

  [[noreturn]] void throw_cause_of_stop() const { std::rethrow_exception(stop_); }

  void finish() const {
    if (progress_) progress_(whole, whole);
  }

 private:
  static constexpr uint64_t whole = 1'000'000;

  const Progress& progress_;
  uint64_t shown_ = 0;
  std::exception_ptr stop_;
};

template <class T>
class Undertaking {
 public:
  Undertaking(Job<T>& job, Accelerator<T>& gpu, const Options& options)
      : job_(job), gpu_(gpu), options_(options) {}

  Plan run() {
    try {
      wherever_allowed();
    } catch (const Stop&) {
      gauge_.throw_cause_of_stop();
    }
    gauge_.finish();
    return plan_;
  }

 private:
  void wherever_allowed() {
    try {
      on_gpu_either_way();
    } catch (const std::runtime_error& error) {
      gauge_.throw_if_stopped();
      if (options_.fallback == Fallback::error || is_in_doubt()) throw;
      plan_.method = Method::cpu;
      plan_.reason = error.what();
      on_cpu();
    }
  }

  void on_gpu_either_way() {
    try {
      on_gpu();
      check("GPU", false);
    } catch (const WrongResult&) {
      gauge_.throw_if_stopped();
      job_.set_cautious(true);
      on_gpu();
      check("GPU", true);
    }
  }

  void on_gpu() {
    // What was free when the plan was made may have gone to another process, or to the libraries' own code.
    constexpr int most_plans = 4;
    size_t limit = options_.memory_limit.value_or(SIZE_MAX);
    std::exception_ptr lack;
    for (int plans = 1;; ++plans) {
      try {
        gpu_.attempt([&](const std::optional<Event>& loss) { try_once(loss, limit); });
        break;
      } catch (const OutOfMemory&) {
        gauge_.throw_if_stopped();
        if (plans == most_plans || plan_.bytes == 0 || is_in_doubt()) throw;
        lack = std::current_exception();
        limit = std::min(limit, plan_.bytes / 4 * 3);
      }
    }
    if (last_loss_) give_up(*last_loss_);
    if (plan_.method == Method::cpu && lack) std::rethrow_exception(lack);
    if (plan_.method == Method::cpu) refuse(plan_.reason, plan_);
  }

  /// Whether a try has failed although the job saw nothing wrong, and so kept what it gave.
  bool is_in_doubt() const { return job_.is_finished(); }

  void try_once(const std::optional<Event>& loss, size_t limit) {
    gauge_.throw_if_stopped();
    if (job_.is_finished()) return;
    if (std::exchange(finished_, job_.finished()) != job_.finished()) losses_ = 0;
    if (loss && (++losses_ > options_.retries || (is_timeout(*loss) && !job_.retries_timeouts()))) {
      last_loss_ = loss;
      return;
    }
    const std::unique_ptr<Device<T>> device = gpu_.open();
    plan_ = plan_within(limit, job_, *device, "GPU");
    if (plan_.method != Method::cpu) run_on(*device, "GPU");
  }

  static bool is_timeout(const Event& loss) { return loss.error == "CUDA_ERROR_LAUNCH_TIMEOUT"; }

  [[noreturn]] void give_up(const Event& loss) const {
    const std::string how =
        " on the GPU, using " + in_bytes(plan_.bytes) + " of the " + in_bytes(plan_.available) + " available";
    if (is_timeout(loss)) throw Timeout(job_.name() + " timed out" + how, loss);
    throw Fault(job_.name() + " was lost to " + loss.error + how, loss);
  }

  [[noreturn]] void refuse(const std::string& why, const Plan& plan) const {
    if (job_.has_written()) throw OutOfMemory(why + "; some of the output has been written");
    throw TooLarge(why, plan.bytes, plan.available);
  }

  void on_cpu() {
    Cpu<T> cpu;
    job_.set_cautious(false);
    // More memory than this would gain little.
    constexpr size_t ample = size_t{1} << 30;
    const size_t least = plan_within(0, job_, cpu, "CPU").bytes;
    const Plan plan =
        plan_within(least <= SIZE_MAX / 2 ? std::max(2 * least, ample) : least, job_, cpu, "CPU");
    if (plan.method == Method::cpu) refuse(plan_.reason + "; and " + plan.reason, plan);
    run_on(cpu, "CPU");
    check("CPU", true);
  }

  void run_on(Device<T>& device, const char* place) {
    naming(place, [&] { job_.run(device, [&](double share) { gauge_.show(share); }); });
  }

  void check(const char* place, bool is_last_way) const {
    naming(place, [&] { job_.check(is_last_way); });
  }

  void naming(const char* place, const std::function<void()>& step) const {
    try {
      step();
    } catch (const WrongResult& wrong) {
      throw WrongResult(job_.name() + " failed on the " + place + ": " + wrong.what());
    }
  }

  Job<T>& job_;
  Accelerator<T>& gpu_;
  const Options& options_;
  Gauge gauge_{options_.progress};
  Plan plan_;
  Index finished_ = 0;
  unsigned losses_ = 0;             // Since `finished_` last rose.
  std::optional<Event> last_loss_;  // The loss after which the job was not tried again.
};

}  // namespace

template <class T>
Plan plan_for(Job<T>& job, Accelerator<T>& gpu, const Options& options) {
  Plan plan;
  try {
    unsigned losses = 0;
    gpu.attempt([&](const std::optional<Event>& loss) {
      if (loss && ++losses > options.retries) throw Error("the GPU keeps failing with " + loss->error);
      plan = plan_within(options.memory_limit.value_or(SIZE_MAX), job, *gpu.open(), "GPU");
    });
  } catch (const Error& error) {
    return {Method::cpu, 0, 0, error.what()};
  }
  return plan;
}

template <class T>
Plan carry_out(Job<T>& job, Accelerator<T>& gpu, const Options& options) {
  return Undertaking<T>(job, gpu, options).run();
}

template Plan plan_for(Job<float>&, Accelerator<float>&, const Options&);
template Plan plan_for(Job<double>&, Accelerator<double>&, const Options&);
template Plan carry_out(Job<float>&, Accelerator<float>&, const Options&);
template Plan carry_out(Job<double>&, Accelerator<double>&, const Options&);

}  // namespace unstick::linalg
