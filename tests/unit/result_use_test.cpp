// Whether code uses a call's result. This file is compiled twice, with and without optimisation.

#include "diagnose/result_use.hpp"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "runtime_stand_in.hpp"

namespace unstick::diagnose {
namespace {

using lost_work::Heed;

volatile int sink = 0;

[[gnu::noinline]] int passes_it_on() { return runtime_wait(); }
[[gnu::noinline]] void keeps_it_quiet() { runtime_wait(); }
[[gnu::noinline]] void check(int result) { sink = result; }
[[gnu::noinline]] void check_last_error() {
  if (runtime_last_error() != 0) std::abort();
}

struct Job {
  long number;
  long status;
};
Job* volatile current_job = nullptr;

[[gnu::noinline]] Job run_job() { return {sink, runtime_wait()}; }
[[gnu::noinline]] void finish(Job* job) {
  job->status = runtime_wait();
  runtime_other();
  sink = static_cast<int>(job->number);
}

const int* volatile watched = nullptr;
[[gnu::noinline]] void check_watched() { sink = *watched; }
#ifdef __OPTIMIZE__
constexpr Heed by_reference = Heed::checked;
#else
constexpr Heed by_reference = Heed::doubtful;
#endif

struct Use {
  const char* what;
  Heed heed;
  void (*code)();
};

// clang-format off
constexpr std::array uses{
    Use{"tested", Heed::checked, [] { if (runtime_wait() != 0) sink = 1; }},
    Use{"passed", Heed::checked, [] { check(runtime_wait()); }},
    Use{"stored", Heed::checked, [] { sink = runtime_wait(); }},
    Use{"kept over a call", Heed::checked, [] { const int result = runtime_wait(); runtime_other(); check(result); }},
    Use{"returned and tested", Heed::checked, [] { if (passes_it_on() != 0) sink = 1; }},
    Use{"stored in an object", Heed::checked, [] { static Job job; current_job = &job; finish(current_job); }},
    Use{"returned in a pair", Heed::checked, [] { if (run_job().status != 0) sink = 1; }},
    Use{"read by reference", by_reference, [] { int result = 0; watched = &result; result = runtime_wait(); check_watched(); watched = nullptr; }},
    Use{"last error", Heed::checked, [] { runtime_wait(); check(runtime_last_error()); }},
    Use{"last error in a helper", Heed::checked, [] { keeps_it_quiet(); check_last_error(); }},
    Use{"ignored", Heed::unchecked, [] { runtime_wait(); }},
    Use{"returned and ignored", Heed::unchecked, [] { passes_it_on(); }},
    Use{"ignored in a helper", Heed::unchecked, [] { keeps_it_quiet(); }},
    Use{"another call's is checked", Heed::unchecked, [] { runtime_wait(); check(runtime_other()); }},
    Use{"last error cleared", Heed::unchecked, [] { runtime_wait(); runtime_last_error(); check_last_error(); }},
    Use{"last error only sometimes", Heed::unchecked, [] { runtime_wait(); if (sink == 7) check_last_error(); }},
    Use{"sometimes overwritten", Heed::doubtful, [] { int result = runtime_wait(); if (sink == 7) result = 0; check(result); }}};
// clang-format on

TEST(SUITE, IsFoundFromTheNextInstructions) {
  for (const Use& each : uses) {
    each.code();
    runtime_other();
    EXPECT_EQ(last_heed, each.heed) << each.what;
  }
}

}  // namespace
}  // namespace unstick::diagnose
