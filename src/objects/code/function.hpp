#pragma once

#include "objects/code/code.hpp"
#include "objects/code/timings.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

class Function;

/// One entry point of loaded code. Attributes belong here and not to a handle, since an attribute that is set
/// through a `CUfunction` also holds for launches through the `CUkernel`, and the reverse.
class Kernel {
 public:
  struct Parameter {
    size_t offset = 0;
    size_t size = 0;
  };

  Kernel(Code& code, std::string_view name);

  Code& code() const { return code_; }

  /// Outlives the kernel, as the log of launches may.
  const std::string& name() const { return name_; }

  /// Asks the current instance for the kernel's handle: in `context`, or the library's own if that is null.
  CUfunction look_up(Context* context);

  /// The kernel's function in `context`, which the driver has just called `driver_side`. The runtime asks
  /// before most launches.
  Function& function_in(Context& context, CUfunction driver_side);

  /// Gives a new instance the attributes that were set in earlier ones.
  void catch_up();

  /// The function that a launch of the `CUkernel` is to use in a context that has a copy of the library; null
  /// in any other.
  Function* function_of_copy(Context& context);

  const bool is_collective;               ///< The kernel is one of NCCL's.
  std::atomic<bool> is_pytorchs = false;  ///< Its first launch was from one of PyTorch's own operations.

  /// Whether a launch has at least twice the blocks of any that this has been true of. A wrong length often
  /// shows so.
  bool is_outgrown_by(const std::array<unsigned, 3>& grid) {
    const uint64_t blocks = uint64_t{grid[0]} * grid[1] * grid[2];
    if (blocks / 2 < most_blocks_.load(std::memory_order_relaxed)) return false;
    most_blocks_.store(blocks, std::memory_order_relaxed);
    return true;
  }

  bool was_launched(CUdevice device) const { return (launched_on_ & bit(device)) != 0; }

  /// The kernel has been queued in `context`, or put in a graph. Any state that it may leave, and that can't
  /// be carried, blocks recovery from here on.
  void mark_launched(Context& context) {
    if ((is_harmless_on_ & bit(context.device())) == 0) [[unlikely]] {
      check_state(context);
    }
  }

  /// Once a kernel is in a graph, it may run at times unknown. `in_graphs_since` is how many kernels had been
  /// put in graphs by then, this one included, or 0 if it may be in any graph at all.
  static constexpr uint64_t in_no_graph = ~uint64_t{0};
  static inline std::atomic<uint64_t> put_in_graphs = 0;
  std::atomic<uint64_t> in_graphs_since = in_no_graph;

  void forget(const Context& context);

  /// `asked_of` is any of the kernel's handles.
  const std::vector<Parameter>& parameters(Function& asked_of);

  /// Null if the parameters have never been asked for. A faulted instance won't say.
  const std::vector<Parameter>* known_parameters() const {
    return knows_parameters_ ? &parameters_ : nullptr;
  }

  /// Attributes set through a `CUfunction` have its context as their scope.
  Settings<> settings;
  Settings<CUkernel> kernel_settings;  ///< These hold for each copy of the library too.

  const std::shared_ptr<Timings> timings = std::make_shared<Timings>();

  /// The other forms that slicing has compiled, which are unloaded with the kernel.
  struct Derived {
    virtual ~Derived() = default;
    virtual void unload() = 0;
  };
  std::once_flag has_derived;
  std::unique_ptr<Derived> derived;

 private:
  void check_state(Context& context);

  static uint64_t bit(CUdevice device) { return uint64_t{1} << (device & 63); }

  Code& code_;
  const std::string& name_;
  std::atomic<uint64_t> launched_on_ = 0;
  std::atomic<uint64_t> most_blocks_ = 0;
  std::atomic<uint64_t> is_harmless_on_ = 0;
  std::atomic<bool> knows_parameters_ = false;

  Mutex<LockKind::kernel_cache> last_found_mutex_;
  std::shared_ptr<Function> last_found_;
  std::vector<std::pair<const Context*, Function*>> in_copies_;  // Under that lock too.

  Mutex<LockKind::kernel> mutex_;  // For what follows.
  driver::Generation generation_ = driver::generation();
  std::vector<Parameter> parameters_;
};

/// A `CUfunction`, or a `CUkernel`: the driver takes the second wherever it takes the first.
class Function final : public Object<CUfunction> {
 public:
  Function(CUfunction driver_side, Kernel& kernel, Context* context)
      : Object(driver_side), kernel_(kernel), context_(context) {}

  Kernel& kernel() const { return kernel_; }

  /// Null for a `CUkernel`.
  Context* context() const { return context_; }

  /// What is to run in `context` when the program launches this. The context may be null.
  Function& as_run_in(Context* context) {
    if (context_ != nullptr || context == nullptr || kernel_.code().runs_in(context)) [[likely]] {
      return *this;
    }
    Function* own = kernel_.function_of_copy(*context);
    return own != nullptr ? *own : *this;
  }

  /// The function has been put in a graph. `is_graph_known` if that is the last graph that the program named.
  void mark_in_graph(bool is_graph_known = true);

  /// The `CUfunction` in `context`, which a `CUkernel` has to look up.
  CUfunction driver_handle_in(Context& context) {
    return context_ != nullptr ? driver_handle() : kernel_.look_up(&context);
  }

 private:
  CUfunction rebuild() override;

  Kernel& kernel_;
  Context* context_;
};

/// The kernels of one piece of code, and their app handles.
class KernelTable {
 public:
  static KernelTable& of(Code& code);
  explicit KernelTable(Code& code) : code_(code) {}

  /// The object for a function that the driver has just called `driver_side`. A null `context` means a
  /// library's `CUkernel`.
  Function& function(std::string_view name, Context* context, CUfunction driver_side);

  /// The same for a function that the program holds by the driver's own value. Null if that value is taken.
  Function* function_known_as(std::string_view name, Context& context, CUfunction driver_side);

  std::vector<Kernel*> all();

  /// Each takes the app handles off the registry: those in one context, or all.
  void forget(const Context& context);
  void remove();

 private:
  Code& code_;
  Mutex<LockKind::kernel_table> mutex_;  // For what follows.
  std::map<std::string_view, std::shared_ptr<Kernel>> kernels_;
  std::multimap<const Kernel*, Function*> functions_;
};

/// `function` is a driver handle. Throws `driver::Failure`.
inline unsigned function_attribute(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  DRIVER(cuFuncGetAttribute).or_throw(&value, attribute, function);
  return value;
}

/// A copy that lasts for good.
const std::string& interned(std::string_view name);

inline CUfunction as_function(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }
inline CUkernel as_kernel(CUfunction function) { return reinterpret_cast<CUkernel>(function); }

/// Takes on a function that the driver accepts, but that came from no call that unstick knows. Null if its
/// code came from no such call either.
Function* adopt_function(CUfunction driver_side);

/// The same for all the functions of a module. cuFFT gets its own from a private call that lists them.
void adopt_functions(Module& module);

}  // namespace unstick::objects
