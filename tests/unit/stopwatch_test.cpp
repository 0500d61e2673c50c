#include "deadline/stopwatch.hpp"

#include <gtest/gtest.h>

namespace unstick::deadline {
namespace {

using namespace std::chrono_literals;

constexpr auto deadline = 100ms;
constexpr auto interval = 10ms;

struct StopwatchTest : testing::Test {
  /// Streams are queued to in the order of their numbers.
  Running on(size_t stream, uint32_t mark = 1, bool is_large = true) {
    Running running{.log = &logs.at(stream), .may_fill_gpu = is_large};
    running.entry.end_mark = mark;
    running.entry.deadline = deadline;
    running.entry.begun_at = running.entry.queued_at += std::chrono::microseconds(stream);
    return running;
  }

  /// False as soon as something is overdue.
  bool is_in_time(const std::vector<Running>& running, int looks) {
    for (; looks > 0 && !stopwatch.overrun(); --looks) stopwatch.look(running, interval);
    return !stopwatch.overrun();
  }

  /// The stream's number, or -1 if it is not certain.
  ptrdiff_t culprit() const {
    const Overrun overrun = stopwatch.overrun().value();
    return overrun.culprit ? overrun.running[*overrun.culprit].log - logs.data() : -1;
  }

  std::array<objects::LaunchLog, 8> logs;
  Stopwatch stopwatch;
};

TEST_F(StopwatchTest, ALaunchIsTimedFromTheFirstLookAtIt) {
  EXPECT_TRUE(is_in_time({on(0)}, 10));
  EXPECT_FALSE(is_in_time({on(0)}, 1));
  EXPECT_EQ(culprit(), 0);
}

TEST_F(StopwatchTest, EachLaunchOfAQueueHasItsOwnTime) {
  for (uint32_t mark = 1; mark < 20; ++mark) EXPECT_TRUE(is_in_time({on(0, mark)}, 9));
}

TEST_F(StopwatchTest, WaitingForOtherStreamsToLeaveTheGpuDoesNotCount) {
  std::vector<Running> running;
  for (size_t stream = 0; stream < logs.size(); ++stream) running.push_back(on(stream));
  for (; !running.empty(); running.erase(running.begin())) EXPECT_TRUE(is_in_time(running, 9));
}

TEST_F(StopwatchTest, WaitingBehindALaunchThatIsAllowedLongerDoesNotCount) {
  Running patient = on(0);
  patient.entry.deadline = Stopwatch::Duration::max();
  EXPECT_TRUE(is_in_time({patient}, 1));
  EXPECT_TRUE(is_in_time({patient, on(1)}, 50));
  EXPECT_TRUE(is_in_time({on(1)}, 5));
  EXPECT_FALSE(is_in_time({on(1)}, 10));
}

TEST_F(StopwatchTest, ALaterLaunchThatIsAllowedLongerDoesNotHideAHang) {
  Running patient = on(1);
  patient.entry.deadline = 100 * deadline;
  EXPECT_TRUE(is_in_time({on(0)}, 1));
  EXPECT_FALSE(is_in_time({on(0), patient}, 11));
  EXPECT_EQ(culprit(), 0);
  EXPECT_EQ(stopwatch.overrun().value().deadline, deadline);
}

TEST_F(StopwatchTest, ABusyNeighbourDoesNotHideAHang) {
  uint32_t mark = 1;
  while (mark < 100 && is_in_time({on(0), on(1, mark)}, 1)) ++mark;
  EXPECT_EQ(mark, 12U);
  EXPECT_EQ(culprit(), 0);
}

TEST_F(StopwatchTest, TheTimeOfHigherPrioritiesDoesNotCount) {
  for (uint32_t mark = 1; mark < 20; ++mark) {
    Running urgent = on(1, mark);
    urgent.priority = -1;
    EXPECT_TRUE(is_in_time({on(0), urgent}, 5));
  }
}

TEST_F(StopwatchTest, SmallUrgentLaunchesDoNotHideAHang) {
  Running urgent = on(1, 1, false);
  urgent.priority = -1;
  while (urgent.entry.end_mark < 100 && is_in_time({on(0), urgent}, 1)) ++urgent.entry.end_mark;
  EXPECT_EQ(culprit(), 0);
}

TEST_F(StopwatchTest, ALaunchIsNotEndedWhileAnUrgentOneHasTheGpu) {
  Running urgent = on(1);
  urgent.priority = -1;
  EXPECT_TRUE(is_in_time({on(0)}, 7));
  EXPECT_TRUE(is_in_time({on(0), urgent}, 9));
  EXPECT_TRUE(is_in_time({on(0)}, 2));
}

TEST_F(StopwatchTest, LaunchesThatGotBetweenItsMarksDoNotCount) {
  Running straddling = on(0);
  straddling.entry.queued_at += 1ms;
  for (uint32_t mark = 1; mark < 10; ++mark) EXPECT_TRUE(is_in_time({straddling, on(1, mark, false)}, 4));
}

TEST_F(StopwatchTest, OneThatMayBeWaitingIsSpared) {
  Running graph = on(0);
  graph.entry.may_wait = true;
  EXPECT_TRUE(is_in_time({graph}, 50));
  EXPECT_TRUE(stopwatch.is_any_spared());
}

TEST_F(StopwatchTest, AnotherGpuGivesNoTimeBack) {
  Running elsewhere = on(1);
  elsewhere.device = 1;
  EXPECT_TRUE(is_in_time({on(0), elsewhere}, 9));
  EXPECT_FALSE(is_in_time({on(0)}, 2));
}

TEST_F(StopwatchTest, OfTwoThatMayEachHaveWaitedNeitherIsNamed) {
  EXPECT_FALSE(is_in_time({on(0), on(1)}, 11));
  EXPECT_EQ(culprit(), -1);
}

TEST_F(StopwatchTest, ASmallLaunchKeepsNoneWaiting) {
  EXPECT_FALSE(is_in_time({on(0, 1, false), on(1)}, 11));
  EXPECT_EQ(culprit(), 1);
}

TEST_F(StopwatchTest, OneQueuedFirstOnAnIdleStreamRanFirst) {
  Running first = on(0);
  first.entry.was_ready = true;
  EXPECT_FALSE(is_in_time({first, on(1)}, 11));
  EXPECT_EQ(culprit(), 0);
}

}  // namespace
}  // namespace unstick::deadline
