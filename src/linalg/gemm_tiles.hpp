#pragma once

#include "linalg/job.hpp"

namespace unstick::linalg {

/// One tile of C stays on the device while panels of A and B go through. So each of A and B crosses the link
/// once for each tile beside the other, and the tiles should be large and square.
struct GemmTiles {
  Index height = 0;
  Index width = 0;
  Index depth = 0;   ///< Of a panel.
  Index tiles = 1;   ///< With two, one comes back while the next is computed.
  Index panels = 1;  ///< With three, the device has work while the host is busy with a tile.

  Index tile_size() const { return height * width; }
  Index panel_size() const { return depth * (height + width); }
  Index elements() const { return tiles * tile_size() + panels * panel_size(); }
};

/// The best tiles that fit in `room`, or else the smallest. No side may be 0.
GemmTiles choose_gemm_tiles(Index m, Index n, Index k, Index room, Index grain);

}  // namespace unstick::linalg
