#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "driver/call.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// The calls that configured an object, to be made again on its successor, in their order.
template <class... Target>
class Settings {
 public:
  /// A later setting with the same key replaces the earlier one.
  struct Key {
    const driver::Symbol* call = nullptr;
    uint64_t which = 0;
    const void* scope = nullptr;
    bool operator==(const Key&) const = default;
  };
  using Apply = std::function<void(Target...)>;

  void remember(Key key, Apply apply) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const Entry& each) { return each.key == key; });
    entries_.push_back({key, std::move(apply)});
  }

  void forget(const void* scope = nullptr) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const Entry& each) { return each.key.scope == scope; });
  }

  void copy_from(const Settings& other) {
    std::vector<Entry> copied = other.entries();
    const std::lock_guard lock(mutex_);
    entries_ = std::move(copied);
  }

  bool is_empty() const { return entries().empty(); }

  void replay(Target... target) const {
    for (const Entry& each : entries()) each.apply(target...);
  }

 private:
  struct Entry {
    Key key;
    Apply apply;
  };

  std::vector<Entry> entries() const {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

  mutable Mutex<LockKind::settings> mutex_;
  std::vector<Entry> entries_;
};

/// The number that the driver first gave an object, kept for good and distinct from later instances'.
class StableId {
 public:
  unsigned long long from(unsigned long long driver_side) {
    unsigned long long unset = none;
    id_.compare_exchange_strong(unset,
                                driver_side + (static_cast<unsigned long long>(driver::generation()) << 40));
    return id_;
  }
  void clear() { id_ = none; }

 private:
  static constexpr unsigned long long none = ~0ULL;
  std::atomic<unsigned long long> id_ = none;
};

}  // namespace unstick::objects
