#pragma once

#include "contexts.hpp"

/// Every range of addresses that this copy knows. Device memory is mapped in the host at its device
/// address, so kernels and copies dereference it once it has been checked here.
namespace unstick::sim {

constexpr size_t device_memory = size_t{1} << 30;

struct Region {
  enum class Kind { plain, variable, managed, pooled, pinned, registered, mapped };

  Kind kind = Kind::plain;
  CUdeviceptr base = 0;
  size_t size = 0;
  const Context* context = nullptr;  ///< Null for mapped and pooled memory, which outlive contexts.
  CUdevice device = 0;
  unsigned host_flags = 0;
  unsigned sync_memops = 0;
  unsigned long long id = next_id();
  std::array<bool, device_count> granted{};  ///< For mapped memory.
  std::shared_ptr<void> backing = nullptr;

  bool is_host() const { return kind == Kind::pinned || kind == Kind::registered; }
  CUdeviceptr end() const { return base + size; }
};

/// A share of one device's memory. Throws if there is not that much left.
class Charge {
 public:
  Charge(CUdevice device, size_t bytes);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

 private:
  CUdevice device_;
  size_t bytes_;
  Counted<board::Live::allocation> counted_;
};

std::map<CUdeviceptr, Region>& regions();
Region* region_at(CUdeviceptr address);
bool overlaps_a_region(CUdeviceptr base, size_t size);

/// The region that starts exactly at `base`. Throws if there is none of this kind.
Region& region_starting(CUdeviceptr base, Region::Kind kind, CUresult otherwise = CUDA_ERROR_INVALID_VALUE);

Region& allocate(Region::Kind kind, size_t size, const Context& context);
void free_memory_of(const Context& context);

/// Whether the range lies in one allocation, or in adjoining mappings, that `allows` accepts.
bool covers(CUdeviceptr address, size_t size, FunctionRef<bool(const Region&)> allows);

bool kernel_can_reach(const Context& context, CUdeviceptr address, size_t size);

struct Reservation {
  CUdeviceptr base = 0;
  size_t size = 0;
  Counted<board::Live::reservation> counted = {};
};

void note_mapped_addresses();
const Reservation* reservation_at(CUdeviceptr address);

}  // namespace unstick::sim
