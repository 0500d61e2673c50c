#pragma once

#include <map>
#include <optional>

#include "objects/code/function.hpp"
#include "report/event.hpp"
#include "slicing/ptx/extract.hpp"
#include "support/mutex.hpp"

namespace unstick::slicing {

/// A kernel that can't be run in another form, and why.
struct NoVariant {
  report::Refusal why;
};

/// A kernel compiled again from its PTX, to run any range of its grid, perhaps with fewer registers. A
/// variant is compiled once in each instance, when the context is idle. It has a module of its own, which
/// shares the original's `__device__` variables; constants are copied in stream order before each launch.
/// Whatever can fail throws `driver::Failure`.
struct Variant {
  struct Constant {
    CUdeviceptr own;
    CUdeviceptr original;
    size_t size;
  };

  /// Each gives the variant what the original has now.
  void take_attributes(CUfunction original, unsigned shared_bytes) const;
  void take_constants(objects::Stream& stream, FunctionRef<bool(CUevent)> wait_for) const;

  CUmodule module = nullptr;
  CUfunction function = nullptr;
  std::vector<Constant> constants;  ///< Constant memory can't be shared between modules.

  /// The latest copying of the constants.
  struct Copying {
    Mutex<LockKind::variant_constants> mutex;
    CUevent end = nullptr;
    const objects::Timeline* stream = nullptr;
  };
  std::shared_ptr<Copying> copying = std::make_shared<Copying>();
};

/// The variants of one kernel. The context must be current for each method, and any may throw `NoVariant`
/// too.
class Variants final : public objects::Kernel::Derived {
 public:
  static Variants& of(objects::Kernel& kernel);

  struct Form {
    report::Shape cluster;
    unsigned most_registers;
    bool operator<(const Form& other) const {
      return std::tie(cluster, most_registers) < std::tie(other.cluster, other.most_registers);
    }
  };

  struct Text {
    ptx::Extract extract;
    bool may_assume_short_grid;
  };

  /// Reads the kernel's PTX, once. `is_library` is then asked whether the kernel is NVIDIA's.
  void read(objects::Kernel& kernel, CUdevice device, FunctionRef<bool(bool has_ptx)> is_library);

  /// After `read`. Loading waits for all the context's work, so `before_loading` may throw to prevent it.
  std::shared_ptr<const Variant> get(objects::Kernel& kernel, objects::Context& context, Form form,
                                     bool has_long_grid, FunctionRef<void()> before_loading);

  /// The kernel's own code has been unloaded.
  void unload() override;

 private:
  struct Source {
    std::optional<Text> text;
    report::Refusal why_not;
  };
  struct Loaded {
    std::shared_ptr<const Variant> variant;
    driver::Generation generation;
    uint64_t lifetime;

    bool is_current(const objects::Context& context) const {
      return generation == driver::generation() && lifetime == context.lifetime();
    }
  };

  Mutex<LockKind::variants> mutex_;
  std::map<CUdevice, Source> sources_;
  std::map<std::pair<objects::Context*, Form>, Loaded> loaded_;
};

}  // namespace unstick::slicing
