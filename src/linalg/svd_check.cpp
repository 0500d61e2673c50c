#include "linalg/svd_check.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <sstream>
#include <unstick/linalg.hpp>

#include "linalg/host.hpp"

namespace unstick::linalg {
namespace {

using Vector = std::vector<double>;

double length_of(const Vector& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0L));
}

double distance(Vector x, const Vector& y) {
  std::transform(x.begin(), x.end(), y.begin(), x.begin(), std::minus<>());
  return length_of(x);
}

/// No element is near 0, so no column can hide from the probe. The probe is the same each time, so a verdict
/// can be repeated.
Vector probe_of(Index size) {
  std::mt19937_64 random(size);
  std::uniform_real_distribution<double> magnitude(0.5, 1.5);
  Vector probe(size);
  for (double& each : probe) each = (random() % 2 == 0 ? 1 : -1) * magnitude(random);
  return probe;
}

void require_within(double error, double allowed, const char* what) {
  if (error <= allowed) return;
  std::ostringstream message;
  message << what << ", by " << error << " where " << allowed << " is allowed";
  throw WrongResult(message.str());
}

}  // namespace

template <class T>
void check_svd(const Decomposition<T>& result, double scale, bool is_lenient) {
  using Limits = std::numeric_limits<T>;
  const Index n = result.a.columns;
  Vector s(result.s, result.s + n);
  for (Index i = 0; i < n; ++i) {
    if (std::isinf(s[i])) throw WrongResult("a singular value is too large for its type");
    if (!(s[i] >= 0)) throw WrongResult("a singular value is negative, or not a number");
    if (i > 0 && s[i] > s[i - 1]) throw WrongResult("the singular values are out of order");
  }
  for (double& each : s) each *= scale;

  // Rounding errors mostly cancel, but with constant columns they add up.
  const double tolerance = Limits::epsilon() * (100 + 10 * std::sqrt(n) + (is_lenient ? n / 2.0 : 0) +
                                                2 * std::sqrt(result.a.rows));
  const double norm = std::sqrt(host::sum_of_squares(result.a, scale));
  // Subnormal singular values have fewer digits.
  const double allowed = tolerance * norm + std::sqrt(n) * (Limits::denorm_min() * scale);
  require_within(std::abs(length_of(s) - norm), allowed,
                 "the singular values don't add up to the matrix's norm");

  const Vector x = probe_of(n);
  const Vector ax = host::product(result.a, x, scale);
  const double stretch = length_of(ax) / length_of(x);
  require_within(std::max(stretch - s.front(), s.back() - stretch), allowed,
                 "the matrix stretches a vector by more or less than its singular values can");
  if (!result.has_vectors) return;

  const Matrix<const T> u = result.u;
  const Matrix<const T> vt = result.vt;
  Vector inner = host::product(vt, x);
  require_within(distance(host::product(vt.transposed(), inner), x) / length_of(x), tolerance,
                 "V is not orthogonal");
  require_within(distance(host::product(u.transposed(), host::product(u, x)), x) / length_of(x), tolerance,
                 "U is not orthogonal");
  std::transform(inner.begin(), inner.end(), s.begin(), inner.begin(), std::multiplies<>());
  require_within(distance(host::product(u, inner), ax), allowed, "U S Vt is not the matrix");
}

template void check_svd(const Decomposition<float>&, double, bool);
template void check_svd(const Decomposition<double>&, double, bool);

}  // namespace unstick::linalg
