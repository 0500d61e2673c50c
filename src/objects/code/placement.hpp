#pragma once

#include <map>
#include <memory>

#include "objects/code/prepared_image.hpp"
#include "objects/code/stale_addresses.hpp"
#include "objects/code/variable_memory.hpp"

/// How a module's variables survive a switch. A module's own memory can't be read after a fault, and comes
/// back elsewhere. So its `__device__` variables are made undefined symbols, and the driver is told at each
/// load that they lie in memory of unstick's, where they keep their values and their addresses.
///
/// Two things can't be placed: functions, and the bank of `__constant__` variables. Words that the loader
/// fills with their addresses are filled again after each load. For the values of constants, see `Constant`.
namespace unstick::objects {

/// A variable that lies in the current instance's own memory; nothing if the code has none of this name.
std::optional<Range> find_in_driver(CUmodule module, const char* name);
std::optional<Range> find_in_driver(CUlibrary library, const char* name);

/// Where the state of one image lies in one context. Whatever can fail throws `driver::Failure`.
class Placement {
 public:
  Placement(std::shared_ptr<const PreparedImage> prepared, Context& context);

  Context& context() const { return context_; }
  const PreparedImage& prepared() const { return *prepared_; }

  /// Loads a `CUmodule` or a `CUlibrary` in the current instance, and settles it. `as_given` loads the
  /// program's own image, for when nothing needs placing or the driver won't have it placed.
  template <class Handle>
  Handle load(JitOptions& jit, FunctionRef<Handle()> as_given);

  /// Loads without settling. For an instance that is not current yet, or once the context has ended.
  template <class Handle>
  Handle load_unsettled(const Image& image, const driver::Instance& instance) const;

  /// Gives the variables their initial values after the first load, and mends the loader's words after any
  /// other. Acts once in each instance.
  template <class Handle>
  void settle(Handle loaded);

  /// Whether other modules could read something stale from these variables until the image is loaded again.
  bool needs_settling_at_once() const { return !prepared_->state.loaded_in_block.empty() && memory_; }

  /// The context has ended.
  void release() { memory_.reset(); }

  /// Nothing for a name that is the driver's to look up.
  std::optional<Range> find(std::string_view name) const;

  /// Why the variables would be lost in a switch; empty if they would not.
  const std::string& why_unplaced() const { return why_unplaced_; }

  /// Whether the variable of this name holds an address from the loader.
  bool holds_loaded_address(std::string_view name) const;

  /// Adds what will lie elsewhere in the next instance.
  void list_stale(std::vector<StaleAddress>& into) const;

  /// Whether `settle` would bring this word up to date.
  bool mends(uint64_t place, uint64_t value) const;

 private:
  using LookUp = FunctionRef<std::optional<Range>(const char*)>;
  using Words = std::map<size_t, uint64_t>;

  template <class Handle>
  Handle load_prepared(JitOptions& jit, const driver::Instance& instance) const;
  void settle_with(LookUp look_up);
  void initialise(std::optional<Range> values, CUstream stream) const;
  void mend(const Words& fresh, CUstream stream) const;
  void find_constants(LookUp look_up, CUstream stream);
  void give_up(const driver::Failure& failure);

  const std::shared_ptr<const PreparedImage> prepared_;
  Context& context_;
  std::optional<VariableMemory> memory_;
  bool loads_prepared_;
  std::string why_unplaced_;

  // A library reads these whenever the library is loaded into a context.
  std::vector<std::string> names_;
  std::vector<const char*> name_pointers_;
  std::vector<uint64_t> addresses_;

  // As the latest load left them.
  std::optional<driver::Generation> settled_in_;
  Words in_block_, in_bank_;
  std::optional<uint64_t> bank_;
};

}  // namespace unstick::objects
