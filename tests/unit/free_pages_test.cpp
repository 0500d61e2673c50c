#include "driver/free_pages.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "driver/api.hpp"
#include "support/bytes.hpp"

namespace unstick::driver {
namespace {

bool is_resident(uint64_t address) {
  const auto page = static_cast<size_t>(getpagesize());
  unsigned char state = 0;
  return mincore(as_pointer(address / page * page), page, &state) == 0 && (state & 1U) != 0;
}

TEST(FreePages, OfAThreadsArenaStayForReuseAndThenGo) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "A sanitizer has a heap of its own.";
#endif
  // Once it has freed so large a block, the C library no longer trims an arena's end by itself.
  void* volatile large = std::malloc(size_t{30} << 20);
  std::free(large);
  constexpr size_t size = 32 << 10;
  std::vector<void*> blocks(500);
  std::thread([&] {
    for (void*& each : blocks) each = std::memset(std::malloc(size), 1, size);
  }).join();
  std::vector<uint64_t> middles;
  middles.reserve(blocks.size());
  for (void* each : blocks) {
    middles.push_back(address_of(each) + size / 2);
    free_pages::free_block(each);
  }
  EXPECT_EQ(std::count_if(middles.begin(), middles.end(), is_resident), blocks.size());
  free_pages::give_back();
  EXPECT_EQ(std::count_if(middles.begin(), middles.end(), is_resident), 0);
}

}  // namespace
}  // namespace unstick::driver
