// `PROGRAM CASE [--fault]` runs one test, since run.py holds the process's whole report against that test.

#include <string>
#include <string_view>

#include "harness.hpp"

namespace {

constexpr int failed = 1, misused = 2, skipped = 77;

/// Runs no destructors: other threads may be inside CUDA, and GoogleTest holds a lock.
[[noreturn]] void end_process(int status) {
  std::fflush(stdout);
  std::_Exit(status);
}

/// Takes the place of GoogleTest's printer, whose timings would make the outputs of two runs differ.
class Verdict : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& tests) override {
    if (tests.test_to_run_count() == 1) return;
    std::fputs("CASE must name one test; --gtest_list_tests shows them\n", stderr);
    end_process(misused);
  }

  /// After a failure a test could only hang, or bury the cause under further errors.
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.passed()) return;
    if (result.skipped()) {
      std::printf("skipped: %s\n", result.message());
      end_process(skipped);
    }
    std::fflush(stdout);
    const char* file = result.file_name() != nullptr ? result.file_name() : "unknown file";
    std::fprintf(stderr, "%s:%d: %s\n", file, result.line_number(), result.message());
    end_process(failed);
  }
};

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  if (GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();

  fault_wanted = argc == 3 && std::string_view(argv[2]) == "--fault";
  if (argc != (fault_wanted ? 3 : 2)) {
    std::fprintf(stderr, "usage: %s CASE [--fault], or --gtest_list_tests for the cases\n", argv[0]);
    return misused;
  }
  GTEST_FLAG_SET(filter, std::string("*.") + argv[1]);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Verdict);
  if (RUN_ALL_TESTS() != 0) return failed;

  // No test may leave an error behind.
  OK(cudaDeviceSynchronize());
  OK(cudaGetLastError());
  return 0;
}
