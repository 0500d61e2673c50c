// Sorts, sums and scans with Thrust. With --fault, a gather with a wild index throws between the rounds.

#include <thrust/device_vector.h>
#include <thrust/gather.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/system_error.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

namespace {

using Number = unsigned long long;
using DeviceNumbers = thrust::device_vector<Number>;

constexpr size_t length = 100'000;
constexpr int rounds = 3;

void expect(bool holds, const char* expected) {
  if (holds) return;
  std::fprintf(stderr, "expected %s\n", expected);
  std::exit(1);
}

/// Changes both in the same way, and compares them. The sums wrap, so each round has a new order to sort.
void advance(DeviceNumbers& numbers, std::vector<Number>& expected) {
  thrust::sort(numbers.begin(), numbers.end());
  const Number total = thrust::reduce(numbers.begin(), numbers.end());
  thrust::inclusive_scan(numbers.begin(), numbers.end(), numbers.begin());
  std::vector<Number> seen(length);
  thrust::copy(numbers.begin(), numbers.end(), seen.begin());

  std::sort(expected.begin(), expected.end());
  std::partial_sum(expected.begin(), expected.end(), expected.begin());
  expect(seen == expected, "the running sums that the host computes");
  expect(total == expected.back(), "the total that the host computes");
  std::printf("total %llu, middle %llu\n", total, seen[length / 2]);
}

bool wild_gather_throws(const DeviceNumbers& numbers) {
  try {
    const DeviceNumbers indices(length, Number{1} << 39);
    DeviceNumbers gathered(length);
    thrust::gather(indices.begin(), indices.end(), numbers.begin(), gathered.begin());
    return false;
  } catch (const thrust::system_error& error) {
    std::fprintf(stderr, "caught: %s\n", error.what());
    return error.code().value() == cudaErrorIllegalAddress;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const bool fault_wanted = argc == 2 && std::string_view(argv[1]) == "--fault";
  std::vector<Number> expected(length);
  std::generate(expected.begin(), expected.end(), std::mt19937_64(1));
  DeviceNumbers numbers(expected.begin(), expected.end());

  advance(numbers, expected);
  for (int round = 0; round < rounds; ++round) {
    if (fault_wanted) expect(wild_gather_throws(numbers), "an exception for an illegal address");
    advance(numbers, expected);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
