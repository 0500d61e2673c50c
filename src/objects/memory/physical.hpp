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

  /// Takes over `handle`, which the driver has made from the descriptor. `size` is 0 if that is not known.
  static std::shared_ptr<Physical> imported(CUmemGenericAllocationHandle handle, Descriptor descriptor,
                                            size_t size, const CUmemAllocationProp& properties);

  Physical(CUmemGenericAllocationHandle handle, size_t bytes, const CUmemAllocationProp& asked);
  ~Physical() override;

  CUmemGenericAllocationHandle handle() { return address_of(driver_handle()); }

  /// Open for as long as this object lives.
  int descriptor();

  /// A new descriptor, for the caller to keep.
  Descriptor share();

  void mark_exported();
  bool is_exported() const { return is_exported_; }
  bool is_imported() const { return is_imported_; }

  /// Whether this process holds another's memory, and has also let another have its own.
  static bool is_shared_both_ways() {
    return imports_.load(std::memory_order_relaxed) != 0 && exports_.load(std::memory_order_relaxed) != 0;
  }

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

  static inline std::atomic<size_t> imports_ = 0;
  static inline std::atomic<size_t> exports_ = 0;

  bool is_imported_ = false;
  std::atomic<bool> is_exported_ = false;
  PrivateDescriptor descriptor_;  // Kept once made: an imported handle can't be exported again.
};

}  // namespace unstick::objects
