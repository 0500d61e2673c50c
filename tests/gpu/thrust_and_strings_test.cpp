// Thrust's tag objects and the strings of printf and assert are variables too.

#include "kernels/thrust_and_strings.hpp"
#include "harness.hpp"

namespace {

void sort_and_print(int* data, int first) {
  configured(shuffle, 1, count)(data, first);
  sort_with_thrust(data);
  EXPECT_EQ(sum_with_thrust(data), count * first + count * (count - 1) / 2);
  configured(print_ends, 1, 1)(data);
  expect_ramp(data, first);
}

TEST(ThrustAndStrings, thrust_and_strings) {
  int* data = device_ramp(0);
  sort_and_print(data, 10);
  disturb();
  sort_and_print(data, 20);
}

}  // namespace
