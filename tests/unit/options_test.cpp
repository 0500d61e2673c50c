#include <gtest/gtest.h>

#include "options/settings.hpp"
#include "scratch_directory.hpp"

namespace unstick::options {
namespace {

Settings parsed(std::string_view flag, std::string_view text) {
  Settings settings;
  for (const Option& option : all_options()) {
    if (option.flag == flag) apply(option, flag, text, settings);
  }
  return settings;
}

template <class Action>
std::string refusal(const Action& action) {
  try {
    action();
    return "accepted";
  } catch (const BadValue& error) {
    return error.what();
  }
}

TEST(Options, CountsAsPeopleTypeThem) {
  for (const char* text : {"10", "+10", "010", " 10", "10\r\n"}) EXPECT_EQ(parsed("--drill", text).drill, 10);
  EXPECT_EQ(parsed("--max-recoveries", "0").max_recoveries, 0);
  EXPECT_EQ(parsed("--max-recoveries", "1000000000").max_recoveries, 1'000'000'000);
}

TEST(Options, BadCountsAreRefusedWithWhatWouldDo) {
  for (const std::string text : {"", " ", "0", "-1", "+", "1.5", "1e3", "1,000", "0x10", "3 4", "ten",
                                 "1000000001", "18446744073709551617"}) {
    EXPECT_EQ(refusal([&] { parsed("--drill", text); }),
              "--drill needs a whole number from 1 to 1000000000, not '" + text + "'");
  }
}

TEST(Options, SwitchesAsPeopleTypeThem) {
  for (const char* text : {"1", "true", "True", "YES", " on "}) {
    EXPECT_TRUE(parsed("--allow-reset", text).allow_reset) << text;
  }
  for (const char* text : {"0", "false", "No", "OFF\n"}) {
    EXPECT_FALSE(parsed("--exit-if-stuck", text).exit_if_stuck) << text;
  }
  for (const char* text : {"", "2", "maybe", "\xff"}) EXPECT_THROW(parsed("--allow-reset", text), BadValue);
}

class Environment : public testing::Test {
  void SetUp() override { TearDown(); }
  void TearDown() override {
    for (const Option& option : all_options()) unsetenv(option.variable);
  }
};

TEST_F(Environment, EmptyVariablesLeaveTheDefaults) {
  for (const Option& option : all_options()) setenv(option.variable, "", 1);
  const Settings settings = from_environment();
  EXPECT_EQ(settings.report, "");
  EXPECT_FALSE(settings.max_recoveries);
  EXPECT_FALSE(settings.exit_if_stuck);
  EXPECT_FALSE(settings.allow_reset);
  EXPECT_EQ(settings.drill, 0);
}

TEST_F(Environment, EachVariableSetsItsOwnSetting) {
  setenv("UNSTICK_REPORT", "/var/log/faults.jsonl", 1);
  setenv("UNSTICK_MAX_RECOVERIES", "3", 1);
  setenv("UNSTICK_EXIT_IF_STUCK", "1", 1);
  setenv("UNSTICK_DRILL", "7", 1);
  const Settings settings = from_environment();
  EXPECT_EQ(settings.report, "/var/log/faults.jsonl");
  EXPECT_EQ(settings.max_recoveries, 3);
  EXPECT_TRUE(settings.exit_if_stuck);
  EXPECT_FALSE(settings.allow_reset);
  EXPECT_EQ(settings.drill, 7);
}

TEST_F(Environment, ABadVariableIsNamed) {
  setenv("UNSTICK_MAX_RECOVERIES", "many", 1);
  EXPECT_EQ(refusal(from_environment),
            "UNSTICK_MAX_RECOVERIES needs a whole number from 0 to 1000000000, not 'many'");
}

using ReportPath = InScratchDirectory;

TEST_F(ReportPath, PercentSigns) {
  EXPECT_EQ(report_path("/a/%p/%p.jsonl", 42), "/a/42/42.jsonl");
  EXPECT_EQ(report_path("/a/%%p-%%%p", 42), "/a/%p-%42");
  EXPECT_EQ(report_path("/a/%d-100%", 42), "/a/%d-100%");
}

TEST_F(ReportPath, IsMadeAbsoluteAndTheDirectorysNameIsNoPattern) {
  std::filesystem::create_directory("50%p");
  std::filesystem::current_path("50%p");
  EXPECT_EQ(report_path(parsed("--report", "a b-%p").report, 42), directory_ + "/50%p/a b-42");
}

TEST_F(ReportPath, MustNameAFile) { EXPECT_THROW(parsed("--report", ""), BadValue); }

TEST_F(ReportPath, MustBeAbsoluteInADeletedDirectory) {
  std::filesystem::remove(directory_);
  EXPECT_THROW(parsed("--report", "events"), BadValue);
  EXPECT_EQ(parsed("--report", "/events").report, "/events");
}

}  // namespace
}  // namespace unstick::options
