#include "linalg/gemm.hpp"

#include "linalg/host.hpp"
#include "linalg/multiply.hpp"

namespace unstick::linalg {
namespace {

/// A copy at `place`, stored the same way round.
template <class T>
Matrix<const T> uploaded(Device<T>& device, Matrix<const T> panel, T* place, typename Device<T>::Mark after) {
  const auto copy = Matrix<T>::packed(place, panel.rows, panel.columns, panel.is_transposed);
  device.upload(copy.as_stored(), panel.as_stored(), 1, after);
  return copy;
}

}  // namespace

template <class T>
std::string Gemm<T>::name() const {
  using std::to_string;
  return "the product of " + to_string(a_.rows) + " x " + to_string(a_.columns) + " and " +
         to_string(b_.rows) + " x " + to_string(b_.columns);
}

template <class T>
Need Gemm<T>::plan(Device<T>& device, Index room) {
  tiles_ = choose_gemm_tiles(c_.rows, c_.columns, a_.columns, room, device.grain());
  const Method method = tiles_.tiles == 1 ? Method::in_core : Method::tiled;
  return {tiles_.elements() <= room ? method : Method::cpu, tiles_.elements()};
}

template <class T>
void Gemm<T>::cut_into_tiles() {
  std::deque<Part> cut;
  for (const Part& part : left_) {
    for (Index j = 0; j < part.width; j += tiles_.width) {
      for (Index i = 0; i < part.height; i += tiles_.height) {
        cut.push_back({part.row + i, part.column + j, std::min(tiles_.height, part.height - i),
                       std::min(tiles_.width, part.width - j)});
      }
    }
  }
  left_ = std::move(cut);
}

template <class T>
void Gemm<T>::bring_back(Device<T>& device, Matrix<const T> tile, Index columns,
                         typename Device<T>::Mark after) {
  const Matrix<const T> next = tile.column_range(tile.columns - left_.front().width, columns);
  device.download(next, after, [&](Matrix<const T> good, Index, Index) {
    Part& part = left_.front();
    host::assign<T>(c_.block(part.row, part.column, part.height, good.columns), good, 1, beta_);
    finished_ += good.size();
    part.column += good.columns;
    part.width -= good.columns;
    if (part.width == 0) left_.pop_front();
  });
}

template <class T>
void Gemm<T>::run(Device<T>& device, const Meter& meter) {
  constexpr int tile_mark = 3;  // Lower marks are the panels'.
  cut_into_tiles();
  T* const tile_memory = device.reserve(tiles_.elements());
  T* const panel_memory = tile_memory + tiles_.tiles * tiles_.tile_size();
  const Index k = a_.columns;
  const Index steps = divide_up(k, tiles_.depth);
  Index tiles_begun = 0;
  Index panels_begun = 0;
  double computed = finished_;

  // The last tile that was computed, for as long as some of it has not come back.
  std::optional<Matrix<const T>> returning;
  const auto bring_back_share = [&](Index steps_left) {
    if (!returning) return;
    const Index left = left_.front().width;
    const Index columns = divide_up(left, steps_left);
    bring_back(device, *returning, columns, tile_mark);
    if (columns == left) returning.reset();
  };

  for (const Part& part : std::deque<Part>(left_)) {
    if (tiles_.tiles == 1) bring_back_share(1);
    const auto tile = Matrix<T>::packed(tile_memory + tiles_begun++ % tiles_.tiles * tiles_.tile_size(),
                                        part.height, part.width);
    for (Index step = 0; step < steps; ++step) {
      const Index from = step * tiles_.depth;
      const Index depth = std::min(tiles_.depth, k - from);
      const int slot = static_cast<int>(panels_begun++ % tiles_.panels);
      T* const place = panel_memory + slot * tiles_.panel_size();
      const Matrix<const T> a = uploaded(device, a_.block(part.row, from, part.height, depth), place, slot);
      const Matrix<const T> b =
          uploaded(device, b_.block(from, part.column, depth, part.width), place + a.size(), slot);
      multiply_in_parts<T>(device, alpha_, a, b, step == 0 ? 0 : 1, tile);
      device.set(slot);
      // The host runs ahead by the panels. Any sooner, the host would wait for the last tile with nothing
      // queued.
      if (step + 1 >= std::min(steps, tiles_.panels)) bring_back_share(steps - step);
      computed += static_cast<double>(tile.size()) / steps;
      meter(computed / c_.size());
    }
    device.set(tile_mark);
    returning = tile;
  }
  bring_back_share(1);
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace unstick::linalg
