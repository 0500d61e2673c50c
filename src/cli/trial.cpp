#include "cli/trial.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <vector>

#include "cli/devices.hpp"
#include "cli/driver.hpp"
#include "cli/trial_kernels.hpp"

namespace unstick::cli {
namespace {

using Words = std::vector<uint32_t>;

constexpr std::string_view good_mark = "works: ";
constexpr std::string_view bad_mark = "fails: ";

/// Where the deadline doesn't work the hang ends by itself, and before a watchdog would end it.
constexpr std::chrono::seconds hang_length{5};

void tell(bool works, std::string_view text) {
  fmt::print("{}{}\n", works ? good_mark : bad_mark, text);
  std::fflush(stdout);
}

template <class... Arguments>
CUresult launch_and_wait(CUfunction kernel, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> pointers{&arguments...};
  const CUresult launched =
      DRIVER(cuLaunchKernel).attempt(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, pointers.data(), nullptr);
  return launched != CUDA_SUCCESS ? launched : DRIVER(cuCtxSynchronize).attempt();
}

/// What a program holds when things go wrong, and expects to use afterwards.
class TrialProgram {
 public:
  TrialProgram() {
    CUmodule module = nullptr;
    DRIVER(cuModuleLoadData)(&module, trial_kernels);
    DRIVER(cuModuleGetFunction)(&store_, module, "doctor_store");
    DRIVER(cuModuleGetFunction)(&spin_, module, "doctor_spin");
    std::iota(expected_.begin(), expected_.end(), 1);
    DRIVER(cuMemAlloc_v2)(&buffer_, bytes);
    DRIVER(cuMemcpyHtoD_v2)(buffer_, expected_.data(), bytes);
  }

  CUresult fault() const { return launch_and_wait(store_, CUdeviceptr{0}, uint32_t{0}); }
  CUresult hang() const { return launch_and_wait(spin_, std::chrono::nanoseconds(hang_length).count()); }

  bool memory_is_right() const {
    Words found(expected_.size());
    DRIVER(cuMemcpyDtoH_v2)(found.data(), buffer_, bytes);
    return found == expected_;
  }

  /// What went wrong with a correct launch; empty if nothing did.
  std::string try_good_launch() {
    expected_[0] += 1000;
    const CUresult result = launch_and_wait(store_, buffer_, expected_[0]);
    if (result != CUDA_SUCCESS) return "returned " + driver::name_of(result);
    return memory_is_right() ? "" : "gave a wrong result";
  }

 private:
  static constexpr size_t bytes = 1 << 20;

  CUfunction store_ = nullptr;
  CUfunction spin_ = nullptr;
  CUdeviceptr buffer_ = 0;
  Words expected_ = Words(bytes / sizeof(uint32_t));
};

void provoke(const TrialProgram& program, Trial::Kind kind) {
  const bool is_fault = kind == Trial::Kind::fault;
  const auto start = std::chrono::steady_clock::now();
  const CUresult result = is_fault ? program.fault() : program.hang();
  const auto taken = std::chrono::round<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);

  const CUresult expected = is_fault ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_LAUNCH_TIMEOUT;
  const bool ran_to_its_end = !is_fault && taken >= hang_length;
  std::string text = fmt::format("the wait returned {} after {} ms", driver::name_of(result), taken.count());
  if (!is_fault) text += fmt::format(", with a deadline of {} ms", trial_deadline.count());
  if (result != expected) text += "; expected " + driver::name_of(expected);
  if (ran_to_its_end) text += "; the kernel had time to finish by itself";
  tell(result == expected && !ran_to_its_end, text);
}

void check_afterwards(TrialProgram& program) {
  if (const CUresult again = DRIVER(cuCtxSynchronize).attempt(); again != CUDA_SUCCESS) {
    tell(false, "the error is sticky: the next wait returned " + driver::name_of(again));
    return;
  }
  tell(true, "the next wait succeeded");
  const bool is_intact = program.memory_is_right();
  tell(is_intact, is_intact ? "memory is intact" : "memory has changed");
  const std::string trouble = program.try_good_launch();
  tell(trouble.empty(), "the next launch " + (trouble.empty() ? "gave the right result" : trouble));
}

}  // namespace

void perform(const Trial& trial) {
  // Only the doctor's patience bounds this process.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    driver::start();
    if (uses_mps(trial.device).value_or(true)) throw Failure("not tried: this GPU may be shared by MPS");
    enter_device(trial.device);
    TrialProgram program;
    if (const std::string trouble = program.try_good_launch(); !trouble.empty()) {
      throw Failure("not tried: even a correct launch " + trouble);
    }
    provoke(program, trial.kind);
    check_afterwards(program);
  } catch (const Failure& failure) {
    tell(false, failure.what());
  }
}

std::optional<Finding> read_finding(std::string_view line) {
  if (line.starts_with(good_mark)) return Finding{true, std::string(line.substr(good_mark.size()))};
  if (line.starts_with(bad_mark)) return Finding{false, std::string(line.substr(bad_mark.size()))};
  return std::nullopt;
}

}  // namespace unstick::cli
