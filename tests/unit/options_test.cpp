#include <gtest/gtest.h>

#include <random>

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

template <class Value>
using Table = std::initializer_list<std::pair<const char*, Value>>;

TEST(Options, DurationsAsPeopleTypeThem) {
  using namespace std::chrono_literals;
  const Table<std::chrono::microseconds> table{
      {"2s", 2s},         {"2 s", 2s},      {" +2S\r\n", 2s}, {"2 seconds", 2s}, {"2.s", 2s},
      {"0.5s", 500ms},    {".5sec", 500ms}, {"500ms", 500ms}, {"1e3ms", 1s},     {"1.001s", 1001ms},
      {"1500us", 1500us}, {"2m", 2min},     {"1.5 min", 90s}, {"1m30s", 90s},    {"1 hour 15 minutes", 75min},
      {"1ms", 1ms},       {"0.001s", 1ms},  {"1000h", 1000h}};
  for (const auto& [text, duration] : table) EXPECT_EQ(parse_duration(text), duration) << text;
}

TEST(Options, BadDurationsAreRefusedWithWhatWouldDo) {
  for (const std::string text :
       {"",     " ",    "2",      "s",   "0s",  "-2s",  "999us", "1000h1ms", "1m30",  "1m-30s",
        "1,5s", "1:30", "2 days", "2ss", "2s!", "infs", "nan s", "1e999s",   "0x10s", "2\xff"}) {
    EXPECT_EQ(refusal([&] { parsed("--deadline", text); }),
              "--deadline needs a duration with its unit, from 1ms to 1000h, such as 2s or 500ms, not '" +
                  text + "'");
  }
}

TEST(Options, SizesAsPeopleTypeThem) {
  constexpr uint64_t mebi = 1 << 20;
  const Table<uint64_t> table{{"512m", 512 * mebi},      {"512Mi", 512 * mebi},
                              {"512 MiB", 512 * mebi},   {"1.5GiB", 1536 * mebi},
                              {" +2G\n", 2048 * mebi},   {".5gib", 512 * mebi},
                              {"2048k", 2 * mebi},       {"1MB", 1'000'000},
                              {"1.1 GB", 1'100'000'000}, {"2000kB", 2'000'000},
                              {"1048576", mebi},         {"1048576 bytes", mebi},
                              {"4e9", 4'000'000'000},    {"1024TiB", 1024 * mebi * mebi}};
  for (const auto& [text, bytes] : table) EXPECT_EQ(parse_size(text), bytes) << text;
}

TEST(Options, BadSizesAreRefusedWithWhatWouldDo) {
  for (const std::string text :
       {"", "GiB", "0", "512", "999999", "-1g", "1025TiB", "1,5g", "1,000,000", "50%", "1g512m", "2 gigs",
        "2 G B", "inf", "nan", "1e999", "18446744073709551617"}) {
    EXPECT_EQ(refusal([&] { parsed("--memory-limit", text); }),
              "--memory-limit needs a size from 1MB to 1024TiB, such as 1.5GiB or 512m, not '" + text + "'");
  }
}

/// `thousandths` of `unit`, in decimal, with or without a space and capitals.
std::string spelled(uint64_t thousandths, std::string unit, std::mt19937_64& random) {
  for (char& letter : unit) {
    if (random() % 2 == 0) letter = static_cast<char>(std::toupper(letter));
  }
  return std::to_string(thousandths / 1000) + '.' + std::to_string(1000 + thousandths % 1000).substr(1) +
         (random() % 2 == 0 ? " " : "") + unit;
}

TEST(Options, AnyDurationWrittenOutIsReadBack) {
  const Table<uint64_t> microseconds_in_a_thousandth{
      {"h", 3'600'000}, {"min", 60'000}, {"s", 1000}, {"ms", 1}};
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    uint64_t total = 0;
    for (const auto& [unit, size] : microseconds_in_a_thousandth) {
      if (random() % 2 == 0 && !(size == 1 && text.empty())) continue;
      const uint64_t thousandths = 1000 + random() % 900'000;
      text += spelled(thousandths, unit, random);
      total += thousandths * size;
    }
    ASSERT_EQ(parse_duration(text).count(), total) << text;
  }
}

TEST(Options, AnySizeWrittenOutIsReadBackToTheNearestByte) {
  const Table<uint64_t> units{{"mb", 1'000'000}, {"gb", 1'000'000'000}, {"m", 1 << 20}, {"gib", 1 << 30}};
  std::mt19937_64 random(2);
  for (int round = 0; round < 500; ++round) {
    const uint64_t bytes = 1'000'000 + random() % (uint64_t{1} << 49);
    ASSERT_EQ(parse_size(std::to_string(bytes)), bytes);
    for (const auto& [unit, size] : units) {
      const uint64_t thousandths = 1000 + random() % 1'000'000;
      const std::string text = spelled(thousandths, unit, random);
      ASSERT_EQ(parse_size(text), (thousandths * size + 500) / 1000) << text;
    }
  }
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
