#pragma once

#include <map>
#include <set>

#include "capture/writer.hpp"
#include "driver/instance.hpp"
#include "support/mutex.hpp"

namespace unstick::diagnose {

/// Saves the memory that some bytes point to, then what that memory points to, and so on, until a capture's
/// limits. Any aligned word that lies in a buffer, or just outside one, is taken for a pointer. Small buffers
/// come first, since they hold the indexes and tables that decide where a kernel goes.
///
/// Use this under an `ExclusiveScope`, with a context of `instance` on `device` current. The instance must
/// have the program's memory mapped. Memory that the device can't use is left alone, so a replay faults there
/// too.
class ReachableMemory {
 public:
  ReachableMemory(capture::Manifest& manifest, const driver::Instance& instance, CUdevice device);

  /// Notes the pointers among these bytes. Any thread may call this.
  void scan(std::string_view bytes);
  void add_pointer(uint64_t address);

  /// Saves all that the pointers lead to, and lists the addresses around it and what was left out. `writer`
  /// must end before this object does.
  void save(capture::Writer& writer, FunctionRef<void()> before_large_buffers);

 private:
  struct Region {
    Range range;
    bool is_pinned = false;
    /// If not, this is mapped memory between allocations: the program's own mapping, or a block that has been
    /// freed behind the launch.
    bool is_allocation = true;
  };
  struct Saved {
    capture::Buffer* buffer = nullptr;
    std::set<uint64_t> pieces;
  };
  /// A region, and the offset of the piece that a pointer lies in.
  using Target = std::pair<const Region*, uint64_t>;

  void find_targets(uint64_t address, std::set<Target>& into) const;
  std::vector<Target> save_small(capture::Writer& writer);
  void save_part(const Region& region, Range part, uint64_t room_to_leave, capture::Writer& writer);
  void read(const Region& region, uint64_t start, std::span<char> into) const;
  void list_addresses();

  capture::Manifest& manifest_;
  const driver::Instance& instance_;
  const CUdevice device_;
  std::vector<Region> regions_;  // In order of address.
  std::map<const Region*, Saved> saved_;
  uint64_t room_ = capture::most_memory;
  bool has_too_many_ = false;

  Mutex<LockKind::reachable> mutex_;  // For what follows.
  std::set<Target> known_;
  std::vector<Target> due_;
};

}  // namespace unstick::diagnose
