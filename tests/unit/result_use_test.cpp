// Whether code uses a call's result. This file is compiled twice, with and without optimisation.

#include "launch/result_use.hpp"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "runtime_stand_in.hpp"

namespace unstick::launch {
namespace {

using lost_work::Heed;

volatile int sink = 0;

[[gnu::noinline]] int passes_it_on() { return cudaWait(); }
[[gnu::noinline]] void keeps_it_quiet() { cudaWait(); }
[[gnu::noinline]] void check(int result) { sink = result; }
[[gnu::noinline]] void check_last_error() {
  if (cudaGetLastError() != 0) std::abort();
}

struct Use {
  const char* what;
  Heed heed;
  void (*code)();
};

// clang-format off
constexpr std::array uses{
    Use{"tested", Heed::checked, [] { if (cudaWait() != 0) sink = 1; }},
    Use{"passed", Heed::checked, [] { check(cudaWait()); }},
    Use{"stored", Heed::checked, [] { sink = cudaWait(); }},
    Use{"kept over a call", Heed::checked, [] { const int result = cudaWait(); cudaOther(); check(result); }},
    Use{"returned and tested", Heed::checked, [] { if (passes_it_on() != 0) sink = 1; }},
    Use{"last error", Heed::checked, [] { cudaWait(); check(cudaGetLastError()); }},
    Use{"last error in a helper", Heed::checked, [] { keeps_it_quiet(); check_last_error(); }},
    Use{"ignored", Heed::unchecked, [] { cudaWait(); }},
    Use{"returned and ignored", Heed::unchecked, [] { passes_it_on(); }},
    Use{"ignored in a helper", Heed::unchecked, [] { keeps_it_quiet(); }},
    Use{"another call's is checked", Heed::unchecked, [] { cudaWait(); check(cudaOther()); }},
    Use{"last error cleared", Heed::unchecked, [] { cudaWait(); cudaGetLastError(); check_last_error(); }},
    Use{"last error only sometimes", Heed::unchecked, [] { cudaWait(); if (sink == 7) check_last_error(); }},
    Use{"sometimes overwritten", Heed::doubtful, [] { int result = cudaWait(); if (sink == 7) result = 0; check(result); }}};
// clang-format on

TEST(SUITE, IsFoundFromTheNextInstructions) {
  for (const Use& each : uses) {
    each.code();
    cudaOther();
    EXPECT_EQ(last_heed, each.heed) << each.what;
  }
}

}  // namespace
}  // namespace unstick::launch
