// GEMM and SVD of matrices in host memory, whatever their size. The manual is docs/linalg.md.
#pragma once

#include <unstick/unstick.hpp>

#pragma GCC visibility push(default)

/// Matrices are stored by columns, as in BLAS and LAPACK. Bad arguments throw `std::invalid_argument`.
namespace unstick::linalg {

enum class Op { none, transpose };
enum class Vectors { none, thin };
enum class Method { in_core, tiled, cpu };

/// What to do with work that doesn't fit on the GPU even in tiles, or that fails there.
enum class Fallback { error, cpu };

struct Options {
  Fallback fallback = Fallback::error;
  std::optional<size_t> memory_limit = std::nullopt;  ///< Bytes of GPU memory; otherwise what is free.
  unsigned retries = 3;                               ///< Of any one tile, or of an SVD; at most 100.
  std::optional<Seconds> deadline = std::nullopt;     ///< For each launch.
  Progress progress = nullptr;
};

struct Plan {
  Method method = Method::in_core;
  size_t bytes = 0;      ///< Of GPU memory: what the work takes, or for `cpu` the least that would do.
  size_t available = 0;  ///< What was free and allowed.
  std::string reason;    ///< For `cpu`: why not the GPU.
};

/// The work doesn't fit, even in tiles. No output has been written.
class TooLarge : public OutOfMemory {
 public:
  TooLarge(const std::string& what, size_t needed, size_t available)
      : OutOfMemory(what), needed_(needed), available_(available) {}

  /// SIZE_MAX if no amount would do.
  size_t needed() const noexcept { return needed_; }
  size_t available() const noexcept { return available_; }

 private:
  size_t needed_;
  size_t available_;
};

/// An SVD did not converge, or failed its check.
struct WrongResult : Error {
  using Error::Error;
};

/// What would be done now, for `float` or `double`. `Method::cpu` means that only the fallback could do it.
template <class T>
[[gnu::visibility("default")]] Plan plan_gemm(int64_t m, int64_t n, int64_t k, const Options& options = {});
template <class T>
[[gnu::visibility("default")]] Plan plan_svd(int64_t rows, int64_t columns, Vectors vectors = Vectors::thin,
                                             const Options& options = {});

/// C = alpha op(A) op(B) + beta C, where C is m x n. Returns what was done.
Plan gemm(Op op_a, Op op_b, int64_t m, int64_t n, int64_t k, float alpha, const float* a, int64_t lda,
          const float* b, int64_t ldb, float beta, float* c, int64_t ldc, const Options& options = {});
Plan gemm(Op op_a, Op op_b, int64_t m, int64_t n, int64_t k, double alpha, const double* a, int64_t lda,
          const double* b, int64_t ldb, double beta, double* c, int64_t ldc, const Options& options = {});

/// A = U diag(s) Vt. With r the lesser of its sides, s has r values, U is rows x r and Vt is r x columns.
Plan svd(int64_t rows, int64_t columns, const float* a, int64_t lda, float* s, float* u, int64_t ldu,
         float* vt, int64_t ldvt, const Options& options = {});
Plan svd(int64_t rows, int64_t columns, const double* a, int64_t lda, double* s, double* u, int64_t ldu,
         double* vt, int64_t ldvt, const Options& options = {});

Plan singular_values(int64_t rows, int64_t columns, const float* a, int64_t lda, float* s,
                     const Options& options = {});
Plan singular_values(int64_t rows, int64_t columns, const double* a, int64_t lda, double* s,
                     const Options& options = {});

}  // namespace unstick::linalg

#pragma GCC visibility pop
