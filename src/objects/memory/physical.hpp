#pragma once

#include <memory>

#include "objects/core/budget.hpp"
#include "objects/core/object.hpp"
#include "support/private_descriptor.hpp"

namespace unstick::objects {

/// Memory from `cuMemCreate`, which passes from one instance to the next by descriptor. Whatever can fail
/// throws `driver::Failure`.
class Physical final : public Object<struct PhysicalHandle*> {
 public:
  static constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

  /// `properties` need not ask for a descriptor.
  static std::shared_ptr<Physical> create(size_t size, const CUmemAllocationProp& properties);
  static std::shared_ptr<Physical> import(Descriptor descriptor, size_t size);

  Physical(CUmemGenericAllocationHandle handle, size_t bytes, const CUmemAllocationProp& asked);
  ~Physical() override;

  CUmemGenericAllocationHandle handle() { return address_of(driver_handle()); }

  /// Open for as long as this object lives.
  int descriptor();

  /// A new descriptor, for the caller to keep.
  Descriptor share();

  /// Whether there are so many of these objects that their descriptors would crowd the process's limit.
  static bool are_crowded();

  /// The steps of a switch. `secure_all` harms nothing. `evict_all` leaves the handles for the caller to
  /// release.
  static void secure_all();
  static std::vector<CUmemGenericAllocationHandle> evict_all();

  const size_t size;
  const CUmemAllocationProp properties;  ///< As they were asked for.
  int references = 0;                    ///< By handles of the program.
  bool is_guard = false;
  budget::Charge charge;  ///< If the program made the memory itself.

 private:
  PhysicalHandle* rebuild() override;
  void secure();

  PrivateDescriptor descriptor_;  // Kept once made: an imported handle can't be exported again.
};

}  // namespace unstick::objects
