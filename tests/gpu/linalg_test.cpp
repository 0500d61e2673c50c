// unstick::linalg on cuBLAS and cuSOLVER. tests/linalg has the tiling, in many more shapes.

#include <cblas.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <unstick/linalg.hpp>

#include "harness.hpp"

namespace {

namespace linalg = unstick::linalg;
using linalg::Method;
using linalg::Op;

/// With three rows of padding.
template <class T>
struct Dense {
  Dense(int64_t height, int64_t width) : rows(height), columns(width), values(ld * width) {
    static std::minstd_rand random(1);
    std::uniform_real_distribution<T> uniform(-1, 1);
    for (T& each : values) each = uniform(random);
  }

  T* data() { return values.data(); }
  T& at(int64_t row, int64_t column) { return values[column * ld + row]; }

  int64_t rows, columns, ld = rows + 3;
  std::vector<T> values;
};

template <class T>
constexpr double epsilon = std::numeric_limits<T>::epsilon();

template <class T>
void reference(bool is_a_turned, bool is_b_turned, T alpha, Dense<T>& a, Dense<T>& b, T beta, Dense<T>& c) {
  const auto call = [&](auto routine) {
    routine(CblasColMajor, is_a_turned ? CblasTrans : CblasNoTrans, is_b_turned ? CblasTrans : CblasNoTrans,
            c.rows, c.columns, is_a_turned ? a.rows : a.columns, alpha, a.data(), a.ld, b.data(), b.ld, beta,
            c.data(), c.ld);
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

/// The padding counts too.
template <class T>
void expect_near(const Dense<T>& seen, const Dense<T>& expected, double allowed, const char* what) {
  for (size_t i = 0; i < seen.values.size(); ++i) {
    const double error = std::abs(seen.values[i] - expected.values[i]);
    EXPECT_LE(error, allowed) << what << ": element " << i << " is off by " << error << ", where " << allowed
                              << " is allowed";
  }
}

linalg::Options within(size_t mebibytes) {
  linalg::Options options;
  options.memory_limit = mebibytes << 20;
  return options;
}

template <class T>
linalg::Plan check_gemm(int64_t m, int64_t n, int64_t k, int turned, const linalg::Options& options) {
  const bool is_a_turned = (turned & 1) != 0, is_b_turned = (turned & 2) != 0;
  Dense<T> a(is_a_turned ? k : m, is_a_turned ? m : k), b(is_b_turned ? n : k, is_b_turned ? k : n), c(m, n);
  Dense<T> expected = c;
  reference<T>(is_a_turned, is_b_turned, 0.5, a, b, -2, expected);
  linalg::Plan plan = linalg::gemm(Op(is_a_turned), Op(is_b_turned), m, n, k, T(0.5), a.data(), a.ld,
                                   b.data(), b.ld, T(-2), c.data(), c.ld, options);
  expect_near(c, expected, epsilon<T> * (10 + k), "C");
  return plan;
}

template <class T>
void expect_orthonormal(Dense<T>& factor, bool in_columns) {
  const int64_t rank = in_columns ? factor.columns : factor.rows;
  Dense<T> product(rank, rank);
  Dense<T> identity = product;
  for (int64_t i = 0; i < rank * rank; ++i) identity.at(i % rank, i / rank) = i % rank == i / rank ? 1 : 0;
  reference<T>(in_columns, !in_columns, 1, factor, factor, 0, product);
  expect_near(product, identity, 300 * epsilon<T>, in_columns ? "Ut U" : "Vt V");
}

template <class T>
linalg::Plan check_svd(Dense<T> a, const linalg::Options& options) {
  const int64_t rank = std::min(a.rows, a.columns);
  Dense<T> u(a.rows, rank), vt(rank, a.columns);
  std::vector<T> s(rank), alone(rank);
  Dense<T> rebuilt = a;
  linalg::Plan plan =
      linalg::svd(a.rows, a.columns, a.data(), a.ld, s.data(), u.data(), u.ld, vt.data(), vt.ld, options);
  expect_near(a, rebuilt, 0, "the input");
  expect_orthonormal(u, true);
  expect_orthonormal(vt, false);
  for (int64_t i = 0; i < rank * a.columns; ++i) vt.at(i % rank, i / rank) *= s[i % rank];
  reference<T>(false, false, 1, u, vt, 0, rebuilt);
  expect_near(rebuilt, a, 100 * epsilon<T> * s[0], "U S Vt");
  linalg::singular_values(a.rows, a.columns, a.data(), a.ld, alone.data(),
                          within(options.memory_limit.value_or(1 << 30) >> 20));
  for (int64_t i = 0; i < rank; ++i)
    EXPECT_LE(std::abs(alone[i] - s[i]), 200 * epsilon<T> * s[0])
        << "value " << i << " is " << alone[i] << " alone, and " << s[i];
  return plan;
}

void expect_method(const linalg::Plan& plan, Method method) {
  std::printf("method %d, %zu of %zu bytes %s\n", static_cast<int>(plan.method), plan.bytes, plan.available,
              plan.reason.c_str());
  EXPECT_EQ(static_cast<int>(plan.method), static_cast<int>(method));
}

/// So many mebibytes beyond what the smallest work needs.
linalg::Options with_spare(size_t mebibytes) {
  return within((linalg::plan_gemm<float>(1, 1, 1).bytes >> 20) + mebibytes);
}

TEST(Linalg, gemm) {
  for (int turned = 0; turned < 4; ++turned) {
    expect_method(check_gemm<float>(1501, 1299, 1100, turned, with_spare(4)), Method::tiled);
    expect_method(check_gemm<double>(701, 1299, 600, turned, with_spare(4)), Method::tiled);
  }
  expect_method(check_gemm<float>(3001, 2500, 4500, 0, {}), Method::in_core);
  expect_method(check_gemm<double>(1, 1, 1, 0, {}), Method::in_core);
  check_gemm<double>(3, 2, 3'000'000, 1, {});
  check_gemm<float>(5'000'000, 2, 3, 0, {});
}

template <class T>
void svd_of() {
  expect_method(check_svd(Dense<T>(700, 300), {}), Method::in_core);
  expect_method(check_svd(Dense<T>(1, 1), {}), Method::in_core);
  const linalg::Options tight =
      within(linalg::plan_svd<T>(20'000, 300, linalg::Vectors::thin, within(1)).bytes / (1 << 20) + 12);
  expect_method(check_svd(Dense<T>(20'000, 300), tight), Method::tiled);
  expect_method(check_svd(Dense<T>(300, 20'000), tight), Method::tiled);

  // Columns that are zero or repeated, in some blocks or all, and others far below the rounding of the rest.
  Dense<T> deficient(20'000, 300);
  for (int64_t j = 0; j < 300; ++j) {
    for (int64_t i = 0; i < 20'000; ++i) {
      T& each = deficient.at(i, j);
      each = j % 7 == 0 || (j % 7 == 1 && i < 12'000) ? 0
             : j % 7 == 3                             ? deficient.at(i, j - 1)
                                                      : each * std::pow(T(0.9), T(j));
    }
  }
  expect_method(check_svd(deficient, tight), Method::tiled);
  std::fill(deficient.values.begin(), deficient.values.end(), 0);
  check_svd(deficient, tight);
  // Singular values that fall evenly, to either side of where the faster method is given up.
  for (const double least : {1e-2, 3000 * epsilon<T>, 300 * epsilon<T>, 30 * epsilon<T>, epsilon<T>}) {
    Dense<T> graded(600, 400);
    for (int64_t i = 0; i < graded.ld * 400; ++i)
      graded.values[i] *= std::pow(least, std::floor(static_cast<double>(i) / graded.ld) / 399);
    check_svd(graded, {});
  }
  Dense<T> repeated(20'000, 300);
  for (int64_t i = repeated.ld; i < repeated.ld * 300; ++i)
    repeated.values[i] = repeated.values[i - repeated.ld];
  expect_method(check_svd(repeated, tight), Method::tiled);
  for (const int64_t columns : {2, 3, 33}) check_svd(Dense<T>(50, columns), {});

  // The library's own check must bear the rounding errors that add up here.
  const std::vector<T> constant(100'000 * 300, T(0.1));
  std::vector<T> s(300), u(constant.size()), vt(300 * 300);
  for (const linalg::Options& options : {linalg::Options(), tight}) {
    linalg::svd(100'000, 300, constant.data(), 100'000, s.data(), u.data(), 100'000, vt.data(), 300, options);
    EXPECT_LT(std::abs(s[0] / (0.1 * std::sqrt(3e7)) - 1), 1000 * epsilon<T>)
        << "the largest value is " << s[0];
  }
  for (const T scale : {std::numeric_limits<T>::max() / 1000, std::numeric_limits<T>::min() * T(1e12)}) {
    Dense<T> extreme(200, 100);
    for (T& each : extreme.values) each *= scale;
    check_svd(extreme, {});
  }
}

TEST(Linalg, svd_float) { svd_of<float>(); }
TEST(Linalg, svd_double) { svd_of<double>(); }

/// The program faults, twice, while the library has work in flight.
linalg::Options faulting(linalg::Options options) {
  options.progress = [faults = 0](uint64_t done, uint64_t all) mutable {
    if (faults < 2 && done > (faults + 1) * all / 10) ++faults, fault_at_once();
    return true;
  };
  return options;
}

TEST(Linalg, faults) {
  OK(cudaDeviceSynchronize());
  // Its own lost work is still the program's to hear of, afterwards.
  linalg::Options unwaited = with_spare(4);
  unwaited.progress = [is_first = true](uint64_t, uint64_t) mutable {
    if (std::exchange(is_first, false)) configured(store_at, 1, 1)(nowhere);
    return true;
  };
  check_gemm<float>(2000, 2000, 2000, 0, unwaited);
  expect_method(check_svd(Dense<float>(70, 30), {}), Method::in_core);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();

  expect_method(check_gemm<float>(2000, 2000, 2000, 0, faulting(with_spare(4))), Method::tiled);
  const size_t least = linalg::plan_svd<float>(20'000, 300, linalg::Vectors::thin, within(1)).bytes;
  expect_method(check_svd(Dense<float>(20'000, 300), faulting(within(least / (1 << 20) + 12))),
                Method::tiled);
}

/// Under a memory limit of the process's, what the error asks for is enough.
TEST(Linalg, too_large) {
  Dense<float> a(4000, 2000);
  std::vector<float> s(2000, -1);
  try {
    linalg::singular_values(a.rows, a.columns, a.data(), a.ld, s.data(), within(180));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const linalg::TooLarge& error) {
    std::puts(error.what());
    EXPECT_TRUE(error.available() == 180 << 20 && s[0] == -1) << error.available() << " bytes";
    size_t free = 0, total = 0;
    void* ballast = nullptr;
    OK(cudaMemGetInfo(&free, &total));
    OK(cudaMalloc(&ballast, (free - error.needed()) / 512 * 512));
    EXPECT_EQ(linalg::singular_values(a.rows, a.columns, a.data(), a.ld, s.data()).bytes, error.needed());
    expect_method(check_gemm<float>(7000, 7000, 300, 0, {}), Method::tiled);
    OK(cudaMemGetInfo(&free, &total));
    OK(cudaMalloc(&ballast, free));
  }
  linalg::Options lenient;
  lenient.fallback = linalg::Fallback::cpu;
  expect_method(check_gemm<float>(300, 300, 300, 0, lenient), Method::cpu);
  expect_method(linalg::singular_values(300, 200, a.data(), a.ld, s.data(), lenient), Method::cpu);
}

/// One call for a whole tile would take several times the deadline.
TEST(Linalg, within_deadline) {
  constexpr int64_t side = 24'576, depth = 2048;
  const std::vector<float> ones(side * depth, 1);
  std::vector<float> c(side * side);
  linalg::Options options;
  options.deadline = std::chrono::milliseconds(15);
  linalg::gemm(Op::none, Op::none, side, side, depth, 1.0F, ones.data(), side, ones.data(), depth, 0.0F,
               c.data(), side, options);
  EXPECT_EQ(std::count(c.begin(), c.end(), depth), side * side);
}

/// One array serves as both matrices.
TEST(Linalg, past_32_bits) {
  constexpr int64_t side = 48'000, columns = 256, rows = side * side / columns;
  std::vector<float> counts(side), ones(side, 1), all(side * side), s(columns);
  std::iota(counts.begin(), counts.end(), 0.0F);
  linalg::gemm(Op::none, Op::none, side, side, 1, 1.0F, ones.data(), side, counts.data(), 1, 0.0F, all.data(),
               side);
  for (int64_t j = 0; j < side; ++j) EXPECT_EQ(std::count(&all[j * side], &all[j * side] + side, j), side);

  std::fill(all.begin(), all.end(), 0.0F);
  for (int64_t j = 0; j < columns; ++j) all[j * rows + (rows - 1) * j / (columns - 1)] = j + 1;
  expect_method(linalg::singular_values(rows, columns, all.data(), rows, s.data()), Method::tiled);
  for (int64_t j = 0; j < columns; ++j)
    EXPECT_LT(std::abs(s[j] - (columns - j)), 0.01) << "value " << j << " is " << s[j];
}

/// A hang of the program's, during the run, stands for a slow kernel of cuSOLVER's.
TEST(Linalg, timeout) {
  Dense<float> a(500, 200);
  std::vector<float> s(200);
  linalg::Options options;
  bool has_hung = false;
  options.progress = [&](uint64_t, uint64_t) {
    if (std::exchange(has_hung, true)) return true;
    configured(spin, 1, 1)(3000);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorLaunchTimeout);
    cudaGetLastError();
    return true;
  };
  try {
    linalg::singular_values(a.rows, a.columns, a.data(), a.ld, s.data(), options);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const unstick::Timeout& error) {
    std::puts(error.what());
  }
  has_hung = false;
  options.fallback = linalg::Fallback::cpu;
  expect_method(check_svd(a, options), Method::cpu);
}

TEST(Linalg, bad_input) {
  int* on_device = device_ramp(0);
  float value = 1;
  try {
    linalg::singular_values(1, 1, reinterpret_cast<float*>(on_device), 1, &value);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const std::invalid_argument& error) {
    std::puts(error.what());
  }
  linalg::Options options = with_spare(4);
  options.progress = [](uint64_t done, uint64_t all) { return done < all / 2; };
  try {
    check_gemm<float>(1500, 1500, 1500, 0, options);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const unstick::Cancelled&) {
    expect_ramp(on_device, 0);
  }
}

}  // namespace
