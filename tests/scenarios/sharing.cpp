// Lets cases run one after another in one process, which saves a start of the driver for each.
// register.cmake says which do.

#include "library.hpp"

namespace scenario {
namespace {

/// For the cases of one process that also run on a GPU.
constexpr size_t most_real_faults = 40;

size_t faults_reported() {
  const std::vector<Reported> events = switches();
  return std::count_if(events.begin(), events.end(),
                       [](const Reported& each) { return each.event != "drill"; });
}

std::string reason_to_decline() {
  const char* reason = is_under_unstick() ? unstick_would_decline() : nullptr;
  return reason != nullptr ? reason : "";
}

bool is_active(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  EXPECT_OK(cuDevicePrimaryCtxGetState(device, &flags, &active));
  return active != 0;
}

void for_each_active_device(const std::function<void(CUdevice)>& action) {
  int devices = 0;
  EXPECT_OK(cuDeviceGetCount(&devices));
  for (CUdevice device = 0; device < devices; ++device) {
    if (!is_active(device)) continue;
    CUcontext context = nullptr;
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
    EXPECT_OK(cuCtxSetCurrent(context));
    action(device);
    EXPECT_OK(cuDevicePrimaryCtxRelease(device));
  }
}

/// A reset ends the marks of lost work, which could give the next case the very error that it expects. It
/// costs a new context, so a case that had no switch is spared it.
void clear_up() {
  board::disarm();
  // With drills on, a wait would only cost one more.
  if (switches().empty() || faults_reported() != 0)
    for_each_active_device([](CUdevice) { take_any_error(); });
  if (!switches().empty() || !reason_to_decline().empty()) {
    for_each_active_device([](CUdevice device) { EXPECT_OK(cuDevicePrimaryCtxReset(device)); });
  } else {
    for_each_active_device([](CUdevice) { EXPECT_OK(cuCtxSynchronize()); });
  }
  EXPECT_OK(cuCtxSetCurrent(nullptr));
  EXPECT_EQ(reason_to_decline(), "") << must_be_alone;
}

class Sharing : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override {
    if (!shares_process()) return;
    remove_report();
    board::set_lag(lag_);
    board::set_schedule_seed(0);
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    if (!shares_process()) return;
    const std::string name = std::string(test.test_suite_name()) + "." + test.name();
    if (!mentions(name, "OnSim.") && !mentions(name, "_on_sim")) real_faults_ += faults_reported();
    EXPECT_LE(real_faults_, most_real_faults) << "register.cmake must give this process fewer cases.";

    // On the simulator even the last case shows that another could follow it.
    if (++finished_ < testing::UnitTest::GetInstance()->test_to_run_count() || is_simulated()) clear_up();
    if (test.result()->Failed())
      std::printf("To run it alone: ALONE=1 ctest --preset PRESET -R '%s'\n", name.c_str());
  }

  const size_t lag_ = board::lag();
  size_t real_faults_ = 0;
  int finished_ = 0;
};

[[gnu::constructor]] void listen_to_cases() {
  testing::UnitTest::GetInstance()->listeners().Append(new Sharing);
}

}  // namespace
}  // namespace scenario
