#pragma once

#include <array>

/// The limits of an H100, which the simulated devices report and enforce.
namespace sim::hardware {

constexpr int architecture = 90;
constexpr int multiprocessors = 132;
constexpr int warp = 32;
constexpr int threads_per_block = 1024;
constexpr int threads_per_multiprocessor = 2048;
constexpr int blocks_per_multiprocessor = 32;
constexpr int blocks_per_cluster = 8;
constexpr std::array<int, 3> block{1024, 1024, 64};
constexpr std::array<int, 3> grid{0x7fff'ffff, 65535, 65535};
constexpr int registers = 64 << 10;  ///< Of a block, and of a multiprocessor.
constexpr int shared_by_default = 48 << 10;
constexpr int shared_by_opting_in = 227 << 10;
constexpr int shared_reserved = 1 << 10;
constexpr int shared_per_multiprocessor = 228 << 10;
constexpr int local_per_thread = 512 << 10;

/// Registers are handed out 8 to a thread, from four files.
constexpr int threads_that_fit(int registers_each) {
  return registers / 4 / ((registers_each + 7) / 8 * 8 * warp) * 4 * warp;
}

}  // namespace sim::hardware
