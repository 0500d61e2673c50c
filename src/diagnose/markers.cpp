#include "diagnose/markers.hpp"

#include <map>

#include "objects/memory/host_memory.hpp"
#include "support/mapping.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose::markers {
namespace {

using Word = std::shared_ptr<std::atomic<uint32_t>>;

constexpr size_t block_size = size_t{16} << 10;
constexpr size_t cache_line = 64;

class Markers {
 public:
  Word take(objects::Context& context, const std::shared_ptr<objects::LaunchLog>& log) {
    const std::lock_guard lock(mutex_);
    std::erase_if(unused_,
                  [](const auto& each) { return each.first.first->lifetime() != each.first.second; });
    std::vector<Word>& words = unused_[{&context, context.lifetime()}];
    if (words.empty()) take_back();
    if (words.empty()) add_block(context, words);
    if (std::find(logs_.begin(), logs_.end(), log) == logs_.end()) logs_.push_back(log);
    Word taken = std::move(words.back());
    words.pop_back();
    return taken;
  }

  std::vector<std::shared_ptr<objects::LaunchLog>> logs() {
    const std::lock_guard lock(mutex_);
    return logs_;
  }

 private:
  /// Takes back the words of streams that are gone, and will write no more.
  void take_back() {
    std::erase_if(logs_, [&](const std::shared_ptr<objects::LaunchLog>& log) {
      if (log.use_count() > 1) return false;
      const std::lock_guard lock(log->mutex);
      const objects::Marker& marker = log->marker;
      if (is_current(marker) && !has_come_to(marker, log->last_mark)) return false;
      if (const auto words = unused_.find({marker.context, marker.lifetime}); words != unused_.end())
        words->second.push_back(marker.word);
      return true;
    });
  }

  /// The words don't come from the heap of pinned memory, which ends with its context while another thread
  /// may be reading.
  static void add_block(objects::Context& context, std::vector<Word>& words) {
    const auto pages = std::make_shared<Mapping>(Mapping::shared_memory(block_size));
    if (!*pages) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "there is no host memory");
    if (driver::attribute_of(context.device(), CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) ==
        0)
      throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "this GPU can't use registered memory");
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    const driver::RelaxedCapture relaxed;
    DRIVER(cuMemHostRegister_v2).or_throw(pages->data(), block_size, flags);
    objects::host_memory::mark_registered(context, {address_of(pages->data()), block_size}, flags);
    for (size_t at = 0; at < block_size; at += cache_line)
      words.emplace_back(pages, new (static_cast<char*>(pages->data()) + at) std::atomic<uint32_t>());
  }

  Mutex<LockKind::markers> mutex_;
  std::vector<std::shared_ptr<objects::LaunchLog>> logs_;
  std::map<std::pair<const objects::Context*, uint64_t>, std::vector<Word>> unused_;  // By lifetime.
};

}  // namespace

void renew(objects::Stream& stream) {
  const std::shared_ptr<objects::LaunchLog>& log = stream.timeline()->log;
  objects::Context& context = stream.context();
  const unsigned multiprocessors =
      driver::attribute_of(context.device(), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const bool is_pinned = log->marker.word && log->marker.lifetime == context.lifetime();
  Word word = is_pinned ? log->marker.word : immortal<Markers>().take(context, log);
  const std::lock_guard lock(log->mutex);
  *word = log->last_mark;
  log->traced.clear();
  log->marker = {std::move(word),      &context,          context.lifetime(),
                 driver::generation(), stream.priority(), multiprocessors};
}

std::vector<std::shared_ptr<objects::LaunchLog>> all_logs() { return immortal<Markers>().logs(); }

}  // namespace unstick::diagnose::markers
