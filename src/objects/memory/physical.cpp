#include "objects/memory/physical.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include "objects/core/uncarried.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Physicals {
  Mutex<LockKind::physical_memory> mutex;  // For the descriptor of each, too.
  std::set<Physical*> all;
  rlim_t first_spare_number = 0;

  /// Once these descriptors would take a noticeable share of the soft limit, the limit is raised, and they go
  /// above the old one. The program keeps the low numbers, which `select` needs.
  PrivateDescriptor put_away(Descriptor exported) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (first_spare_number == 0 && all.size() >= limit.rlim_cur / 8) first_spare_number = limit.rlim_cur;
    if (first_spare_number != 0) {
      const rlim_t wanted = std::min<rlim_t>(limit.rlim_max, first_spare_number + 2 * all.size());
      const rlimit raised{wanted, limit.rlim_max};
      if (wanted > limit.rlim_cur) setrlimit(RLIMIT_NOFILE, &raised);
      if (Descriptor moved{fcntl(exported.get(), F_DUPFD_CLOEXEC, first_spare_number)})
        return PrivateDescriptor(std::move(moved));
    }
    fcntl(exported.get(), F_SETFD, FD_CLOEXEC);
    return PrivateDescriptor(std::move(exported));
  }
};

}  // namespace

std::shared_ptr<Physical> Physical::create(size_t size, const CUmemAllocationProp& properties) {
  CUmemAllocationProp exportable = properties;
  exportable.requestedHandleTypes = by_descriptor;
  CUmemGenericAllocationHandle handle = 0;
  DRIVER(cuMemCreate).or_throw(&handle, size, &exportable, 0);
  return std::make_shared<Physical>(handle, size, properties);
}

std::shared_ptr<Physical> Physical::imported(CUmemGenericAllocationHandle handle, Descriptor descriptor,
                                             size_t size, const CUmemAllocationProp& properties) {
  auto made = std::make_shared<Physical>(handle, size, properties);
  made->is_imported_ = true;
  ++imports_;
  const std::lock_guard lock(immortal<Physicals>().mutex);
  made->descriptor_ = immortal<Physicals>().put_away(std::move(descriptor));
  return made;
}

Physical::Physical(CUmemGenericAllocationHandle handle, size_t bytes, const CUmemAllocationProp& asked)
    : Object(as_pointer<Handle>(handle)), size(bytes), properties(asked) {
  auto& physicals = immortal<Physicals>();
  const std::lock_guard lock(physicals.mutex);
  physicals.all.insert(this);
}

Physical::~Physical() {
  if (is_imported_) --imports_;
  if (is_exported_) --exports_;
  if (is_imported_ || is_exported_) uncarried::release(uncarried::Kind::nccl_transport, address_of(this));
  if (Handle own = take_driver_handle()) DRIVER(cuMemRelease)(address_of(own));
  auto& physicals = immortal<Physicals>();
  const std::lock_guard lock(physicals.mutex);
  physicals.all.erase(this);
}

void Physical::mark_exported() {
  if (!is_exported_.exchange(true)) ++exports_;
}

void Physical::secure() {
  if (descriptor_) return;
  int number = -1;
  DRIVER(cuMemExportToShareableHandle).or_throw(&number, handle(), by_descriptor, 0);
  descriptor_ = immortal<Physicals>().put_away(Descriptor(number));
}

int Physical::descriptor() {
  const std::lock_guard lock(immortal<Physicals>().mutex);
  secure();
  return descriptor_.get();
}

Descriptor Physical::share() {
  Descriptor copy(fcntl(descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!copy) throw driver::Failure(CUDA_ERROR_OPERATING_SYSTEM, "the process has no descriptors left");
  return copy;
}

PhysicalHandle* Physical::rebuild() {
  CUmemGenericAllocationHandle imported = 0;
  DRIVER(cuMemImportFromShareableHandle).or_throw(&imported, as_pointer(descriptor_.get()), by_descriptor);
  return as_pointer<Handle>(imported);
}

bool Physical::are_crowded() {
  constexpr size_t always_room_for = 64;
  auto& physicals = immortal<Physicals>();
  const std::lock_guard lock(physicals.mutex);
  rlimit limit{};
  return physicals.all.size() > always_room_for && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         physicals.all.size() >= limit.rlim_max / 8;
}

void Physical::secure_all() {
  auto& physicals = immortal<Physicals>();
  const std::lock_guard lock(physicals.mutex);
  for (Physical* each : physicals.all) each->secure();
}

std::vector<CUmemGenericAllocationHandle> Physical::evict_all() {
  auto& physicals = immortal<Physicals>();
  const std::lock_guard lock(physicals.mutex);
  std::vector<CUmemGenericAllocationHandle> handles;
  for (Physical* each : physicals.all) {
    if (Handle own = each->take_driver_handle()) handles.push_back(address_of(own));
  }
  return handles;
}

}  // namespace unstick::objects
