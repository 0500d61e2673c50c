#include "objects/memory/guards.hpp"

#include <cstring>

#include "objects/memory/arena.hpp"
#include "objects/memory/device_pages.hpp"
#include "objects/memory/heaps.hpp"
#include "support/immortal.hpp"

namespace unstick::objects::guards {
namespace {

constexpr size_t edge = size_t{64} << 10;
constexpr uint32_t pattern = 0xc35aa53c;

using OfContexts = Heaps<Pages, LockKind::guards>;
using Words = std::vector<uint32_t>;

Words contents_for(size_t page) {
  Words words(page / sizeof pattern);
  std::fill(words.begin() + edge / sizeof pattern, words.end() - edge / sizeof pattern, pattern);
  return words;
}

/// By a copy on a stream of its own, since a kernel would have to wait for the program's.
void write(const Words& contents, uint64_t guard, const driver::Instance& instance) {
  CUstream stream = nullptr;
  DRIVER(cuStreamCreate).in(instance).or_throw(&stream, CU_STREAM_NON_BLOCKING);
  const std::shared_ptr<void> destroys(nullptr,
                                       [&](void*) { DRIVER(cuStreamDestroy_v2).in(instance)(stream); });
  DRIVER(cuMemcpyHtoDAsync_v2)
      .in(instance)
      .or_throw(guard, contents.data(), contents.size() * sizeof pattern, stream);
  DRIVER(cuStreamSynchronize).in(instance).or_throw(stream);
}

std::unique_ptr<Pages> make_pages(Context& context) {
  const CUmemAllocationProp properties = DevicePages::properties_for(context.device(), {}).value();
  const size_t page = DevicePages::page_size(properties);
  const Words contents = contents_for(page);
  const driver::ScopedContext scope(context.driver_handle());
  const driver::RelaxedCapture relaxed;
  const Range place = Arena::own().take(page);
  const std::shared_ptr<void> gives_back(nullptr, [&](void*) { Arena::own().give(place); });
  const auto make = [&] {
    DevicePages pages(properties);
    std::shared_ptr<Physical> made = pages.create(page);
    made->is_guard = true;
    pages.map(place.start, made);
    write(contents, place.start, driver::current());
    return made;
  };
  return std::make_unique<Pages>(Pages{make(), make()});
}

}  // namespace

const Pages& of(Context& context) {
  return *immortal<OfContexts>().of(context, [&] { return make_pages(context); });
}

void forget(const Context& context) { immortal<OfContexts>().forget(context); }

bool is_broken(Range guard, const driver::Instance& instance) {
  Words middle((guard.size - 2 * edge) / sizeof pattern);
  DRIVER(cuMemcpyDtoH_v2).in(instance).or_throw(middle.data(), guard.start + edge, guard.size - 2 * edge);
  return middle.front() != pattern ||
         std::memcmp(middle.data(), &middle[1], (middle.size() - 1) * sizeof pattern) != 0;
}

void mend(Range guard, const driver::Instance& instance) {
  write(contents_for(guard.size), guard.start, instance);
}

}  // namespace unstick::objects::guards
