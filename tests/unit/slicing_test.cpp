#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <random>

#include "slicing/forecast.hpp"
#include "slicing/slice_plan.hpp"

namespace unstick::slicing {
namespace {

using namespace std::chrono_literals;
using objects::Duration;

constexpr Duration slice_budget = 100ms;
constexpr uint64_t no_limit = 1'000'000'000;

/// The time of each slice, with two queued at once.
std::vector<Duration> follow(SlicePlan plan, const std::function<Duration(uint64_t)>& time_of_wave) {
  std::vector<Duration> times;
  std::deque<std::pair<uint64_t, Duration>> queued;
  for (uint64_t next = 0; plan.waves_left() > 0;) {
    if (queued.size() == 2) {
      plan.mark_finished(queued.front().first, queued.front().second);
      queued.pop_front();
    }
    const uint64_t waves = plan.take();
    Duration time{};
    for (const uint64_t end = next + waves; next < end; ++next) time += time_of_wave(next);
    queued.emplace_back(waves, times.emplace_back(time));
  }
  return times;
}

TEST(SlicePlan, EvenWavesAreAllRunAndNoSliceOutlastsTheBudget) {
  std::mt19937 random(5);
  for (int round = 0; round < 200; ++round) {
    const uint64_t waves = 2 + random() % 3000;
    const Duration wave = 1us * (1 + random() % 90'000);
    // A forecast may be wrong by any amount.
    const auto forecast =
        round % 2 == 0 ? std::optional<Duration>(1us * (1 + random() % 1'000'000)) : std::nullopt;
    uint64_t run = 0;
    const auto times =
        follow({waves, no_limit, slice_budget, forecast}, [&](uint64_t) { return ++run, wave; });
    EXPECT_EQ(run, waves);
    EXPECT_LE(*std::max_element(times.begin(), times.end()), slice_budget);
  }
}

TEST(SlicePlan, SlicesGrowToHalfTheBudget) {
  const auto times = follow({3000, no_limit, slice_budget, std::nullopt}, [](uint64_t) { return 1ms; });
  EXPECT_EQ(times.front(), Duration(1ms));
  EXPECT_LT(times.size(), 70U);
}

TEST(SlicePlan, ACheapStartDoesNotLeadToALongSlice) {
  const auto times = follow({3200, no_limit, slice_budget, std::nullopt},
                            [](uint64_t wave) -> Duration { return wave < 1600 ? 1us : 1900us; });
  EXPECT_LE(*std::max_element(times.begin(), times.end()), 2 * slice_budget);
}

TEST(SlicePlan, OnceSettledTheRestGoesInSoManySlicesUnlessALaunchCantHoldThem) {
  for (const auto& [most, slices] : {std::pair(no_limit, 16U), std::pair(uint64_t{10}, 100U)}) {
    SlicePlan plan(1000, most, slice_budget, std::nullopt);
    plan.settle(16);
    EXPECT_EQ(follow(plan, [](uint64_t) { return 1s; }).size(), slices);
  }
}

TEST(Forecast, GrowsWithAnArgumentAndRemembersTheLongLaunch) {
  objects::Timings timings;
  EXPECT_FALSE(forecast(timings, {256, 10}));
  learn(timings, {256, 10}, 1s);
  EXPECT_EQ(forecast(timings, {256, 1000}), Duration(100s));
  EXPECT_EQ(forecast(timings, {256, 1}), Duration(1s));
  learn(timings, {256, 1000}, 7s);
  for (int i = 0; i < 100; ++i) learn(timings, {256, 10}, 2s);
  EXPECT_EQ(forecast(timings, {256, 1000}), Duration(7s));
  EXPECT_EQ(forecast(timings, {256, 10}), Duration(2s));
  distrust_forecasts();
  EXPECT_FALSE(forecast(timings, {256, 10}));
}

}  // namespace
}  // namespace unstick::slicing
