#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "options/settings.hpp"
#include "report/publish.hpp"
#include "report/render.hpp"
#include "report/signatures.hpp"
#include "scratch_directory.hpp"
#include "support/files.hpp"

namespace unstick::report {
namespace {

Event recovered_fault(const std::string& kernel = "blur_rows(float*, int)") {
  Event event;
  event.time = std::chrono::system_clock::time_point(std::chrono::milliseconds(1'741'064'767'089));
  event.pid = 4242;
  event.device = 1;
  event.error = "CUDA_ERROR_ILLEGAL_ADDRESS";
  event.description = "illegal memory access";
  event.kernel = kernel;
  event.suspects = {{kernel, {64, 64, 1}, {16, 16, 1}, 1}};
  event.recovered = true;
  event.recovery_ms = 190.26;
  event.buffers_kept = 14;
  event.bytes_kept = 1'288'490'189;
  return event;
}

Event declined_fault() {
  Event event = recovered_fault();
  event.kernel.reset();
  event.suspects.push_back({"sum", {8, 1, 1}, {4, 1, 2}, 3});
  event.suspects.push_back({"sum", {1, 1, 1}, {32, 1, 1}, 1});
  event.recovered = false;
  event.reason = "the program has a graph";
  event.advice = "destroy it first";
  return event;
}

Event drill() {
  Event event = recovered_fault();
  event.kind = Event::Kind::drill;
  event.buffers_kept = 1;
  event.bytes_kept = 512;
  event.reset = {"counter"};
  return event;
}

Event deadline() {
  Event event = recovered_fault();
  event.kind = Event::Kind::deadline;
  event.error = "CUDA_ERROR_LAUNCH_TIMEOUT";
  event.deadline_ms = 2000;
  event.stopped = event.traced = true;
  Suspect& hung = event.suspects.front();
  hung.queued_behind = 2;
  hung.caller = Caller{"process_image()", "pipeline.cu", 88, "/opt/app"};
  hung.evidence = {{0, true, 0x200000001000, Evidence::Memory::freed}};
  event.suspects.push_back({"sum", {8, 1, 1}, {32, 1, 1}, 1, true});
  return event;
}

Event refusal() {
  Event event = recovered_fault();
  event.kind = Event::Kind::launch_refused;
  event.error = "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES";
  event.refusal = {"registers", "too many", "fewer"};
  event.demand = Demand{{4, 1, 1}, {1024, 1, 1}, 16};
  event.count = 1200;
  return event;
}

Event shortage() {
  Event event = recovered_fault();
  event.kind = Event::Kind::out_of_memory;
  event.error = "CUDA_ERROR_OUT_OF_MEMORY";
  event.shortage = {"cuMemAlloc", false, 3 << 20, 1 << 20,
                    8 << 20,      2,     7 << 20, {{0x200000000000, 5 << 20}, {0, 2 << 20}}};
  return event;
}

Event fitted() {
  Event event = refusal();
  event.kind = Event::Kind::launch_fitted;
  event.action = "capped";
  return event;
}

Event not_sliced() {
  Event event = recovered_fault();
  event.kind = Event::Kind::not_sliced;
  event.refusal = {"no_ptx", "there is none", "keeping it"};
  event.ran_ms = 1234.5;
  event.slice_ms = 100;
  return event;
}

// People parse these lines. A change that is more than a new field needs a new version.
TEST(Report, NamesTheRankOfAJob) {
  Event event = recovered_fault();
  event.rank = 3;
  EXPECT_TRUE(to_paragraph(event).starts_with("unstick: illegal memory access on GPU 1 of rank 3 ("));
  EXPECT_NE(to_json_line(event).find(R"("device":1,"rank":3,)"), std::string::npos);
}

TEST(Json, Version1IsAsStored) {
  std::ifstream stored(FIXTURES "/report_v1.jsonl");
  for (const Event& event : {recovered_fault(), declined_fault(), drill(), deadline(), refusal(), shortage(),
                             fitted(), not_sliced()}) {
    std::string line;
    ASSERT_TRUE(std::getline(stored, line)) << to_json_line(event);
    for (const auto& change :
         nlohmann::json::diff(nlohmann::json::parse(line), nlohmann::json::parse(to_json_line(event))))
      EXPECT_EQ(change["op"], "add") << change;
  }
}

TEST(Paragraph, OfADeadline) {
  EXPECT_EQ(to_paragraph(deadline()),
            "unstick: deadline passed on GPU 1 (CUDA_ERROR_LAUNCH_TIMEOUT)\n"
            "  kernel     blur_rows  grid 64x64, block 16x16\n"
            "  launched   process_image at pipeline.cu:88\n"
            "  evidence   argument 1 is 0x200000001000, which lies in memory that had been freed\n"
            "  also lost  sum  grid 8, block 32, in a graph\n"
            "  dropped    2 launches queued behind\n"
            "  deadline   2 s of running time; the work has been ended\n"
            "  recovered  in 190 ms; 14 buffers (1.2 GiB) kept as the work left them\n");
}

TEST(Paragraph, OfARefusal) {
  EXPECT_EQ(to_paragraph(refusal()),
            "unstick: launch refused on GPU 1 (CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)\n"
            "  kernel     blur_rows  grid 4, block 1024\n"
            "  why        too many\n"
            "  try        fewer\n");
  EXPECT_EQ(to_summary(refusal()), "blur_rows refused 1,200 times (registers)");
}

TEST(Paragraph, OfAShortage) {
  EXPECT_EQ(to_paragraph(shortage()),
            "unstick: out of device memory on GPU 1 (CUDA_ERROR_OUT_OF_MEMORY)\n"
            "  requested  3.0 MiB, by cuMemAlloc\n"
            "  free       1.0 MiB, under a --memory-limit of 8.0 MiB\n"
            "  live       2 buffers (7.0 MiB); largest 5.0 MiB, 2.0 MiB\n");
}

TEST(Json, ANameComesBackAsItWasIfItIsUtf8) {
  using namespace std::string_literals;
  const auto round_trip = [](const std::string& name) {
    return nlohmann::json::parse(to_json_line(recovered_fault(name))).at("kernel").get<std::string>();
  };
  for (const std::string& name : {""s, "\"\\{}"s, "a\nb\0c\x1b"s, "größe<核>"s})
    EXPECT_EQ(round_trip(name), name);
  EXPECT_EQ(round_trip("a\xffz"), "a\ufffdz");
}

TEST(Report, AnyBytesInANameKeepItsShape) {
  const auto controls = [](const std::string& text) {
    return std::count_if(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x20; });
  };
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string name(random() % 300, '\0');
    for (char& byte : name) byte = static_cast<char>(random());
    const std::string line = to_json_line(recovered_fault(name));
    EXPECT_TRUE(nlohmann::json::accept(line)) << line;
    EXPECT_EQ(controls(line), 1);
    EXPECT_EQ(controls(to_paragraph(recovered_fault(name))), 3);
  }
}

TEST(Paragraph, SaysWhatHappenedAndWhatWasDone) {
  EXPECT_EQ(to_paragraph(recovered_fault()),
            "unstick: illegal memory access on GPU 1 (CUDA_ERROR_ILLEGAL_ADDRESS)\n"
            "  kernel     blur_rows  grid 64x64, block 16x16\n"
            "  recovered  in 190 ms; 14 buffers (1.2 GiB) kept as the fault left them\n");
  EXPECT_EQ(to_paragraph(declined_fault()),
            "unstick: illegal memory access on GPU 1 (CUDA_ERROR_ILLEGAL_ADDRESS)\n"
            "  suspects   blur_rows  grid 64x64, block 16x16\n"
            "             sum  grid 8, block 4x1x2, 3 times\n"
            "             sum  grid 1, block 32\n"
            "  stuck      not recovered: the program has a graph\n"
            "  try        destroy it first\n");
  EXPECT_EQ(to_paragraph(drill()),
            "unstick: drill on GPU 1\n"
            "  switched   in 190 ms; 1 buffer (512 B) kept\n"
            "  reset      counter\n");
}

TEST(Paragraph, SaysWhereAnAssertFailedAndWhichArgumentWasOverrun) {
  Event event = recovered_fault();
  event.assertion = Assertion{"blur.cu", 12, "", "x < width", Shape{3, 1, 0}, {15, 0, 0}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "  assert     `x < width` at blur.cu:12, block (3,1,0), thread (15,0,0)\n",
                      to_paragraph(event));
  event.access = Access{0x200000600000, true, Buffer{0x200000000000, 4 << 20}};
  event.suspects.front().evidence = {{1, true, 0x200000000000, Evidence::Memory::beside}};
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "a write at 0x200000600000, about 2.0 MiB past the end of argument 2 (4.0 MiB at",
                      to_paragraph(event));
  event.access->is_divided = true;
  EXPECT_PRED_FORMAT2(testing::IsSubstring,
                      "past the end of the buffer of 4.0 MiB at 0x200000000000, which holds argument 2\n",
                      to_paragraph(event));
}

TEST(Paragraph, NamesTheSuspectsThatHaveNoLine) {
  Event event = declined_fault();
  for (int i = 0; i < 12; ++i) event.suspects.push_back({.kernel = "step_" + std::to_string(i)});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "listed by --report: blur_rows, sum, step_0, ",
                      to_paragraph(event));
}

TEST(Paragraph, StaysShortWithManyLongSuspects) {
  Event event = declined_fault();
  event.suspects.assign(1000, {std::string(5000, 'k'), {1, 1, 1}, {1, 1, 1}, 1});
  const std::string text = to_paragraph(event);
  EXPECT_LT(text.size(), 1500);
  EXPECT_NE(text.find("992 more"), std::string::npos);
}

TEST(Paragraph, HasTwelveLinesAtMostAndShowsAnEarlySuspectWithEvidence) {
  Event event = declined_fault();
  event.access = Access{0x200000001000};
  event.damage = {1, {{0x200000000000, 512}}};
  event.reset = {"one", "two", "three"};
  event.suspects.front().evidence.resize(4);
  for (int round = 0; round < 20; ++round) {
    const std::string text = to_paragraph(event);
    EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 12) << text;
    EXPECT_NE(text.find("blur_rows"), std::string::npos) << text;
    event.suspects.push_back({.kernel = "sum", .queued_behind = 1});
    if (round % 3 == 0) event.suspects.back().caller = Caller{"main", "app.cu", 1, ""};
  }
}

TEST(Signature, GivesAShortNameAndTheTypesOfTheParameters) {
  using Types = std::vector<std::string>;
  const std::string name =
      "void at::(anonymous namespace)::fill<4, Op<float, 2> >(float const*, std::array<char*, 2ul>, void "
      "(*)(int, "
      "int), run(int, int)::{lambda(float)#1})";
  EXPECT_EQ(short_name(name), "at::fill");
  EXPECT_EQ(parameter_types(name), (Types{"float const*", "std::array<char*, 2ul>", "void (*)(int, int)",
                                          "run(int, int)::{lambda(float)#1}"}));
  EXPECT_EQ(short_name("(anonymous namespace)::Pipeline::process()"), "Pipeline::process");
  EXPECT_EQ(short_name("unsigned int Grid::at<2>(int) const"), "Grid::at");
  EXPECT_EQ(parameter_types("process()"), Types{});
  for (const char* whole : {"", "triton_poi_0", "f<(1)>(2)>(int)", "odd(", ")"}) {
    EXPECT_EQ(short_name(whole), whole);
    EXPECT_EQ(parameter_types(whole), Types{});
  }
}

TEST(Paragraph, ControlsAreEscapedAndOtherTextIsNot) {
  EXPECT_EQ(printable("a\n\x1b[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\u009b");
  EXPECT_EQ(printable("größe ° 核"), "größe ° 核");
}

TEST(Paragraph, OnlyCppNamesAreDemangled) {
  EXPECT_EQ(demangled("_Z9blur_rowsPfi"), "blur_rows(float*, int)");
  for (const char* name : {"", "f", "triton_poi_0", "_Z", "_Z99short"}) EXPECT_EQ(demangled(name), name);
}

using CheckWritable = InScratchDirectory;

TEST_F(CheckWritable, MakesTheFileOrKeepsWhatItHolds) {
  check_writable("new");
  EXPECT_TRUE(std::filesystem::exists("new"));
  std::ofstream("old") << "earlier\n";
  check_writable("old");
  EXPECT_EQ(read_file("old"), "earlier\n");
}

TEST_F(CheckWritable, LeavesNoFileForAProcessWithNothingToReport) {
  check_writable("events-%p");
  EXPECT_TRUE(std::filesystem::is_empty("."));
}

TEST_F(CheckWritable, AcceptsADeviceAndAPipeWithNoReaderYet) {
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  EXPECT_NO_THROW(check_writable("pipe"));
  EXPECT_NO_THROW(check_writable("/dev/null"));
}

TEST_F(CheckWritable, RefusesWhatCanNotBeAFile) {
  std::ofstream("file").put('\n');
  for (const char* path : {".", "missing/events", "missing/%p", "file/events"}) {
    EXPECT_THROW(check_writable(path), options::BadValue) << path;
  }
}

}  // namespace
}  // namespace unstick::report
