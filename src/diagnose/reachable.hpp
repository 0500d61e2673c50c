#pragma once

#include <map>
#include <set>

#include "capture/writer.hpp"
#include "driver/instance.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose {

/// Saves the memory that some bytes point to, then what that memory points to, and so on: the nearest first,
/// until a capture's limits. Any aligned word that lies in a buffer, or just past one, is taken for a
/// pointer. Use this under an `ExclusiveScope`.
class ReachableMemory {
 public:
  /// `instance` must have the program's memory mapped, and `contexts` on its devices.
  ReachableMemory(capture::Manifest& manifest, const driver::Instance& instance,
                  const std::map<CUdevice, CUcontext>& contexts);

  /// Notes the pointers among these bytes. Any thread may call this.
  void scan(std::string_view bytes);
  void add_pointer(uint64_t address);

  /// Saves all that the pointers so far lead to. `writer` must end before this object does.
  void save(capture::Writer& writer);

  /// Lists the addresses around the saved buffers, and what was left out.
  void finish();

 private:
  /// An allocation; or mapped memory that holds none at some address, since the program maps it for itself or
  /// has freed it behind the launch.
  struct Region {
    Range range;
    bool is_pinned = false;
  };
  struct Saved {
    capture::Buffer* buffer = nullptr;
    std::set<uint64_t> pieces;
  };
  /// A region, and the piece of it that a pointer lies in.
  using Target = std::pair<const Region*, uint64_t>;

  const Region* region_at(uint64_t address) const;
  void save(Target target, capture::Writer& writer);
  void read(const Region& region, uint64_t start, std::span<char> into) const;

  capture::Manifest& manifest_;
  const driver::Instance& instance_;
  const std::map<CUdevice, CUcontext>& contexts_;
  std::vector<Region> allocations_, mappings_;  // Each in order of address.
  uint64_t lowest_ = UINT64_MAX;
  std::map<const Region*, Saved> saved_;
  uint64_t room_ = capture::most_memory;
  bool has_too_many_ = false;

  Mutex<LockKind::reachable> mutex_;  // For what follows.
  std::set<Target> known_;
  std::vector<Target> due_;
};

}  // namespace unstick::diagnose
