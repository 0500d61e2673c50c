#include "objects/memory/marker_words.hpp"

#include <deque>
#include <map>

#include "driver/scopes.hpp"
#include "objects/memory/host_memory.hpp"
#include "support/mapping.hpp"

namespace unstick::objects::marker_words {
namespace {

constexpr size_t block_bytes = size_t{16} << 10;
constexpr size_t cache_line = 64;

/// A graph that has been destroyed may run on, so its word waits behind this many others.
constexpr size_t fewest_unused = 64;

struct Words {
  using Home = std::pair<const Context*, uint64_t>;  ///< With its lifetime.

  Mutex<LockKind::marker_words> mutex;
  std::map<Home, std::deque<Word>> unused;
};

/// The words don't come from the heap of pinned memory, which ends with its context while another thread may
/// be reading.
std::vector<Word> new_block(Context& context) {
  const auto pages = std::make_shared<Mapping>(Mapping::shared_memory(block_bytes));
  if (!*pages) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "there is no host memory");
  if (driver::attribute_of(context.device(), CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) ==
      0)
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "this GPU can't use registered memory");
  constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
  const driver::RelaxedCapture relaxed;
  DRIVER(cuMemHostRegister_v2).or_throw(pages->data(), block_bytes, flags);
  host_memory::mark_registered(context, {address_of(pages->data()), block_bytes}, flags);
  std::vector<Word> made;
  for (size_t at = 0; at < block_bytes; at += cache_line)
    made.emplace_back(pages, new (static_cast<char*>(pages->data()) + at) std::atomic<uint32_t>());
  return made;
}

}  // namespace

Word take(Context& context) {
  auto& words = immortal<Words>();
  const Words::Home home{&context, context.lifetime()};
  std::unique_lock lock(words.mutex);
  std::erase_if(words.unused,
                [](const auto& each) { return each.first.first->lifetime() != each.first.second; });
  if (words.unused[home].size() <= fewest_unused) {
    lock.unlock();
    const std::vector<Word> fresh = new_block(context);
    lock.lock();
    words.unused[home].insert(words.unused[home].begin(), fresh.begin(), fresh.end());
  }
  const Word taken = words.unused[home].front();
  words.unused[home].pop_front();
  lock.unlock();
  return {taken.get(), [&words, home, taken](const void*) {
            const std::lock_guard returning(words.mutex);
            if (const auto found = words.unused.find(home); found != words.unused.end())
              found->second.push_back(taken);
          }};
}

}  // namespace unstick::objects::marker_words
