#include "linalg/host.hpp"

#include <pthread.h>

#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>

namespace unstick::linalg::host {
namespace {

// OpenMP's threads are gone in a forked child, which would wait for them for ever.
bool is_forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

struct Patch {
  Index row, column, height, width;

  template <class T>
  Matrix<T> of(Matrix<T> whole) const {
    return whole.block(row, column, height, width);
  }
};

/// Calls `visit` for patches that cover the matrix, from several threads at once.
void for_each_patch(Index rows, Index columns, Index tallest, const std::function<void(Patch)>& visit) {
  if (rows == 0 || columns == 0) return;
  constexpr Index patch_size = 1 << 16;
  [[maybe_unused]] static const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  const Index height = std::min(rows, std::max(tallest, patch_size / columns));
  const Index width = std::max<Index>(patch_size / height, 1);
  const Index down = divide_up(rows, height);
  const Index patches = down * divide_up(columns, width);
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (patches > 4 && !is_forked)
  for (Index i = 0; i < patches; ++i) {
    const Index row = i % down * height;
    const Index column = i / down * width;
    visit({row, column, std::min(height, rows - row), std::min(width, columns - column)});
  }
}

template <class T>
void assign_column(T* to, const T* from, Index step, Index count, T scale, T kept) {
  if (scale == 0) {
    for (Index i = 0; i < count; ++i) to[i] = kept == 0 ? 0 : kept * to[i];
  } else if (kept != 0) {
    for (Index i = 0; i < count; ++i) to[i] = scale * from[i * step] + kept * to[i];
  } else if (scale != 1 || step != 1) {
    for (Index i = 0; i < count; ++i) to[i] = scale * from[i * step];
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

/// The sum of `term(i)` for each i below `count`, in any order. The roundings of like terms add up, so the
/// sum goes in short runs.
template <class Term>
double sum_of(Index count, const Term& term) {
  constexpr Index run = 512;
  double sum = 0;
  for (Index from = 0; from < count; from += run) {
    const Index to = std::min(from + run, count);
    double part = 0;
#pragma omp simd reduction(+ : part)
    for (Index i = from; i < to; ++i) part += term(i);
    sum += part;
  }
  return sum;
}

constexpr Index long_column = 1 << 15;

}  // namespace

template <class T>
void assign(Matrix<T> to, Matrix<const T> from, T scale, T kept) {
  if (to.is_transposed) return assign(to.transposed(), from.transposed(), scale, kept);
  // A transpose goes in patches that fit in the cache.
  for_each_patch(to.rows, to.columns, from.is_transposed ? 128 : long_column, [&](Patch patch) {
    const Matrix<T> target = patch.of(to);
    const Matrix<const T> source = patch.of(from);
    const Index step = source.is_transposed ? source.stride : 1;
    for (Index j = 0; j < patch.width; ++j)
      assign_column(&target(0, j), &source(0, j), step, patch.height, scale, kept);
  });
}

template <class T>
T largest_magnitude(Matrix<const T> matrix) {
  // Without their signs, the bits of floats are in the same order, with infinity and then NaN at the top.
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  matrix = matrix.as_stored();
  std::mutex mutex;
  Bits largest = 0;
  for_each_patch(matrix.rows, matrix.columns, long_column, [&](Patch patch) {
    Bits own = 0;
    for (Index j = 0; j < patch.width; ++j) {
      const T* column = &patch.of(matrix)(0, j);
      for (Index i = 0; i < patch.height; ++i)
        own = std::max<Bits>(own, std::bit_cast<Bits>(column[i]) & std::numeric_limits<Bits>::max());
    }
    const std::lock_guard lock(mutex);
    largest = std::max(largest, own);
  });
  return std::bit_cast<T>(largest);
}

template <class T>
double sum_of_squares(Matrix<const T> matrix, double scale) {
  matrix = matrix.as_stored();
  std::mutex mutex;
  double sum = 0;
  for_each_patch(matrix.rows, matrix.columns, long_column, [&](Patch patch) {
    double own = 0;
    for (Index j = 0; j < patch.width; ++j) {
      const T* column = &patch.of(matrix)(0, j);
      own += sum_of(patch.height, [&](Index i) { return scale * column[i] * (scale * column[i]); });
    }
    const std::lock_guard lock(mutex);
    sum += own;
  });
  return sum;
}

template <class T>
std::vector<double> product(Matrix<const T> matrix, const std::vector<double>& vector, double scale) {
  const Matrix<const T> stored = matrix.as_stored();
  std::mutex mutex;
  std::vector<double> result(matrix.rows);
  constexpr Index tallest = 1024;
  for_each_patch(stored.rows, stored.columns, tallest, [&](Patch patch) {
    std::vector<double> own(matrix.is_transposed ? patch.width : patch.height);
    for (Index j = 0; j < patch.width; ++j) {
      const T* column = &patch.of(stored)(0, j);
      if (matrix.is_transposed) {
        own[j] = sum_of(patch.height, [&](Index i) { return scale * column[i] * vector[patch.row + i]; });
      } else {
        const double factor = vector[patch.column + j];
        for (Index i = 0; i < patch.height; ++i) own[i] += scale * column[i] * factor;
      }
    }
    const std::lock_guard lock(mutex);
    const auto place = result.begin() + (matrix.is_transposed ? patch.column : patch.row);
    std::transform(own.begin(), own.end(), place, place, std::plus<>());
  });
  return result;
}

#define UNSTICK_INSTANTIATE_HOST(T)                        \
  template void assign(Matrix<T>, Matrix<const T>, T, T);  \
  template T largest_magnitude(Matrix<const T>);           \
  template double sum_of_squares(Matrix<const T>, double); \
  template std::vector<double> product(Matrix<const T>, const std::vector<double>&, double);
UNSTICK_INSTANTIATE_HOST(float)   // NOLINT(bugprone-macro-parentheses)
UNSTICK_INSTANTIATE_HOST(double)  // NOLINT(bugprone-macro-parentheses)

}  // namespace unstick::linalg::host
