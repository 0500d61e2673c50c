#include "objects/memory/guards.hpp"

#include <cstring>

#include "objects/memory/arena.hpp"
#include "objects/memory/device_pages.hpp"
#include "objects/memory/heaps.hpp"
#include "support/immortal.hpp"

namespace unstick::objects::guards {
namespace {

constexpr size_t edge = size_t{64} << 10;
constexpr char pattern = '\xb7';

using OfContexts = Heaps<Pages, LockKind::guards>;

std::string contents_for(size_t page) {
  std::string bytes(page, pattern);
  bytes.replace(0, edge, edge, 0).replace(page - edge, edge, edge, 0);
  return bytes;
}

/// By a copy on a stream of its own, since a kernel would have to wait for the program's.
void write(const std::string& contents, uint64_t guard, const driver::Instance& instance) {
  CUstream stream = nullptr;
  DRIVER(cuStreamCreate).in(instance).or_throw(&stream, CU_STREAM_NON_BLOCKING);
  const std::shared_ptr<void> destroys(nullptr,
                                       [&](void*) { DRIVER(cuStreamDestroy_v2).in(instance)(stream); });
  DRIVER(cuMemcpyHtoDAsync_v2).in(instance).or_throw(guard, contents.data(), contents.size(), stream);
  DRIVER(cuStreamSynchronize).in(instance).or_throw(stream);
}

std::unique_ptr<Pages> make_pages(Context& context) {
  const CUmemAllocationProp properties = DevicePages::properties_for(context.device(), {}).value();
  const size_t page = DevicePages::page_size(properties);
  const std::string contents = contents_for(page);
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
  const size_t size = guard.size - 2 * edge;
  const auto middle = std::make_unique_for_overwrite<char[]>(size);
  DRIVER(cuMemcpyDtoH_v2).in(instance).or_throw(middle.get(), guard.start + edge, size);
  return middle[0] != pattern || std::memcmp(middle.get(), &middle[1], size - 1) != 0;
}

void mend(Range guard, const driver::Instance& instance) {
  write(contents_for(guard.size), guard.start, instance);
}

}  // namespace unstick::objects::guards
