#include "linalg/svd.hpp"

#include <cmath>
#include <limits>

#include "linalg/host.hpp"
#include "linalg/multiply.hpp"

namespace unstick::linalg {
namespace {

/// The three passes of one run.
template <class T>
class SvdRun {
 public:
  SvdRun(Device<T>& device, const SvdLayout& layout, const Decomposition<T>& wanted, T scale,
         const Meter& meter, bool& has_written)
      : device_(device),
        layout_(layout),
        wanted_(wanted),
        scale_(scale),
        meter_(meter),
        has_written_(has_written) {
    for (Index row = 0; row < m_; row += bands_.back().height) {
      const Index top = row == 0 ? 0 : n_;
      bands_.push_back({row, std::min(layout.height - top, m_ - row), top});
    }
  }

  /// Unless `lift` is 0, it is added to the diagonal of the scaled matrix.
  void factor(T lift) {
    for (Band& band : bands_) {
      send(own_rows(band), wanted_.a.row_range(band.row, band.height), scale_);
      if (lift != 0 && band.top == 0) lift_diagonal(lift);
      device_.factor(block_of(band), tau_.data, qr_work_);
      if (wanted_.has_vectors && !layout_.is_in_core) {
        fetch(wanted_.u.row_range(band.row, band.height), own_rows(band));
        band.tau.resize(n_);
        fetch(Matrix<T>::packed(band.tau.data(), n_, 1), tau_);
      }
      if (&band == &bands_.back()) {
        device_.copy(square_, top_);
        keep_upper(square_);
      } else if (block_.rows >= 2 * n_) {
        // All at once, as a band that slopes down into the rows that the next upload fills.
        device_.clear({top_.data + 1, n_, n_, top_.stride + 1});
      } else {
        keep_upper(top_);
      }
      advance(band.height);
    }
  }

  /// Leaves W in the square.
  void decompose() {
    const Index side = wanted_.has_vectors ? n_ : 0;
    const auto u = Matrix<T>::packed(memory_ + layout_.factors, side, side);
    const auto vt = Matrix<T>::packed(u.data + u.size(), side, side);
    const auto values = Matrix<T>::packed(tau_.data + n_, n_, 1);
    const Index work = layout_.factors + divide_up(2 * u.size(), device_.grain()) * device_.grain();
    if (!device_.decompose(square_, values.data, u, vt,
                           Matrix<T>::packed(memory_ + work, layout_.svd_work, 1)))
      throw WrongResult("it did not converge");
    fetch(Matrix<T>::packed(wanted_.s, n_, 1), values, 1 / scale_);
    if (wanted_.has_vectors) {
      fetch(wanted_.vt, vt);
      device_.copy(square_, u);
    }
    advance(weight_of_square_);
  }

  /// The last block's Q takes W to its own rows of U, and to the W of the blocks before it.
  void expand() {
    for (auto band = bands_.rbegin(); band != bands_.rend(); ++band) {
      if (!layout_.is_in_core) {
        // Below a triangle's diagonal there was nothing to reflect.
        if (band->top != 0) device_.clear(top_);
        send(own_rows(*band), wanted_.u.row_range(band->row, band->height), 1);
        send(tau_, Matrix<T>::packed(band->tau.data(), n_, 1), 1);
      }
      device_.expand(block_of(*band), tau_.data, qr_work_);
      fetch_product(wanted_.u.row_range(band->row, band->height), own_rows(*band));
      if (band->top != 0) {
        const auto next = Matrix<T>::packed(memory_ + layout_.scratch, n_, n_);
        multiply_in_parts<T>(device_, 1, top_, square_, 0, next);
        device_.copy(square_, next);
      }
      advance(2.0 * band->height);
    }
  }

 private:
  /// The rows of A in one block, below `top` others.
  struct Band {
    Index row, height, top;
    std::vector<T> tau = {};
  };

  static constexpr int now = 2;  // Lower marks are the strips'.

  Matrix<T> block_of(const Band& band) const { return block_.row_range(0, band.top + band.height); }
  Matrix<T> own_rows(const Band& band) const { return block_.row_range(band.top, band.height); }

  /// Equal columns leave equal rounding errors, which shrink at each step until their squares underflow, and
  /// then cuSOLVER's reflectors are not orthogonal. This gives each column something of its own.
  void lift_diagonal(T lift) {
    std::vector<T> diagonal(n_);
    for (Index i = 0; i < n_; ++i) diagonal[i] = scale_ * wanted_.a(i, i) + lift;
    send({top_.data, 1, n_, top_.stride + 1}, Matrix<T>::packed(diagonal.data(), 1, n_), 1);
  }

  void keep_upper(Matrix<T> square) {
    for (Index j = 0; j + 1 < n_; ++j) device_.clear(square.block(j + 1, j, n_ - j - 1, 1));
  }

  void send(Matrix<T> to, Matrix<const T> from, T scale) {
    device_.set(now);
    device_.upload(to, from, scale, now);
  }

  void fetch(Matrix<T> to, Matrix<const T> from, T scale = 1, int after = now) {
    if (after == now) device_.set(now);
    device_.download(from, after, [&](Matrix<const T> part, Index row, Index column) {
      has_written_ = true;
      host::assign(to.block(row, column, part.rows, part.columns), part, scale);
    });
  }

  /// to = q W. Each strip comes back while the next is computed.
  void fetch_product(Matrix<T> to, Matrix<const T> q) {
    const Index step = layout_.strip_height;
    const auto strip = [&](Index i) {
      return Matrix<T>::packed(memory_ + layout_.scratch + i % 2 * step * n_,
                               std::min(step, q.rows - i * step), n_);
    };
    for (Index i = 0, strips = divide_up(q.rows, step); i <= strips; ++i) {
      if (i < strips) {
        multiply_in_parts<T>(device_, 1, q.row_range(i * step, strip(i).rows), square_, 0, strip(i));
        device_.set(static_cast<int>(i % 2));
      }
      if (i > 0)
        fetch(to.row_range((i - 1) * step, strip(i - 1).rows), strip(i - 1), 1,
              static_cast<int>((i - 1) % 2));
    }
  }

  /// In rows that are factored.
  void advance(double rows) {
    done_ += rows;
    meter_(done_ / ((wanted_.has_vectors ? 3.0 : 1.0) * m_ + weight_of_square_));
  }

  Device<T>& device_;
  const SvdLayout& layout_;
  const Decomposition<T>& wanted_;
  const T scale_;
  const Meter& meter_;
  bool& has_written_;
  const Index m_ = wanted_.a.rows;
  const Index n_ = wanted_.a.columns;
  const double weight_of_square_ = 50.0 * n_;
  T* const memory_ = device_.reserve(layout_.elements);
  const Matrix<T> square_ = Matrix<T>::packed(memory_, n_, n_);
  const Matrix<T> tau_ = Matrix<T>::packed(memory_ + layout_.values, n_, 1);
  const Matrix<T> block_ = Matrix<T>::packed(memory_ + layout_.block, layout_.height, n_);
  const Matrix<T> top_ = block_.row_range(0, n_);
  const Matrix<T> qr_work_ = Matrix<T>::packed(memory_ + layout_.scratch, layout_.qr_work, 1);
  std::vector<Band> bands_;
  double done_ = 0;
};

}  // namespace

template <class T>
Svd<T>::Svd(Decomposition<T> wanted, T largest)
    : name_("the SVD of " + std::to_string(wanted.a.rows) + " x " + std::to_string(wanted.a.columns)),
      tall_(wanted),
      largest_(largest) {
  if (wanted.a.rows < wanted.a.columns)
    tall_ = {wanted.a.transposed(), wanted.s, wanted.has_vectors, wanted.vt.transposed(),
             wanted.u.transposed()};
  // The scale and its inverse must both be normal numbers. Ordinary matrices are copied fastest as they are.
  constexpr int furthest = std::numeric_limits<T>::max_exponent - 2;
  const int exponent = largest != 0 ? std::clamp(std::ilogb(largest), -furthest, furthest) : 0;
  scale_ = std::abs(exponent) > 8 ? std::ldexp(T{1}, -exponent) : 1;
}

template <class T>
Need Svd<T>::plan(Device<T>& device, Index room) {
  const auto layout =
      choose_svd_layout(device, tall_.a.rows, tall_.a.columns, tall_.has_vectors, !is_cautious_, room);
  if (!layout) return {};
  layout_ = *layout;
  const Method method = layout_.is_in_core ? Method::in_core : Method::tiled;
  return {layout_.elements <= room ? method : Method::cpu, layout_.elements};
}

template <class T>
void Svd<T>::run(Device<T>& device, const Meter& meter) {
  SvdRun<T> passes(device, layout_, tall_, scale_, meter, has_written_);
  passes.factor(is_cautious_ ? 4 * std::numeric_limits<T>::epsilon() * (scale_ * largest_) : 0);
  passes.decompose();
  if (tall_.has_vectors) passes.expand();
}

template class Svd<float>;
template class Svd<double>;

}  // namespace unstick::linalg
