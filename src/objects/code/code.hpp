#pragma once

#include <map>

#include "objects/code/placement.hpp"
#include "objects/core/context.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

class Code;
class KernelTable;

/// The program's own library, or a copy of it.
class LoadedLibrary : public Object<CUlibrary> {
 public:
  /// From the current instance only.
  void unload() {
    if (CUlibrary own = take_driver_handle()) DRIVER(cuLibraryUnload)(own);
  }

 protected:
  using Object::Object;
};

/// A `CUlibrary`: code that belongs to no context.
class Library final : public LoadedLibrary {
 public:
  Library(CUlibrary driver_side, Code& code) : LoadedLibrary(driver_side), code_(code) {}
  Code& code() const { return code_; }

 private:
  CUlibrary rebuild() override;

  Code& code_;
};

/// A `CUmodule`: code in one context, loaded there directly or on behalf of a library.
class Module final : public Object<CUmodule> {
 public:
  Module(CUmodule driver_side, Code& code, Context& context)
      : Object(driver_side), code_(code), context_(context) {}
  Code& code() const { return code_; }
  Context& context() const { return context_; }

  /// The last generation in which all the module's functions were taken on.
  std::atomic<driver::Generation> adopted_in = ~driver::Generation{0};

 private:
  CUmodule rebuild() override;

  Code& code_;
  Context& context_;
};

/// One image that the program has loaded, and all the handles that lead into it. Whatever can fail throws
/// `driver::Failure`.
///
/// A library is told where its variables lie only once, but each context has variables of its own. So the
/// library that the program holds runs only in the context that was current when it was loaded. If the
/// library has any state, each other context gets a copy.
class Code : public std::enable_shared_from_this<Code> {
 public:
  /// `home` is a module's context, and null for a library.
  Code(Image loaded, Context* home);
  ~Code();

  /// Call before loading. Unless this is called and returns true, the code can't be loaded again, and is not
  /// placed.
  bool set_options(const JitOptions& given) { return is_placed_ = image.set_options(given); }

  /// Each loads the code for the program, and lists it. `as_given` loads the image as the program asked.
  Module& load_module(JitOptions& jit, FunctionRef<CUmodule()> as_given);
  Library& load_library(Context* current, JitOptions& jit, FunctionRef<CUlibrary()> as_given);

  /// The driver has unloaded the code. Ends this object.
  void remove();

  static std::vector<std::shared_ptr<Code>> all();
  /// The context has ended. So does this object, if it `belongs_to` the context.
  void forget(Context& context);

  /// Only under an `ExclusiveScope`.
  static std::vector<const Placement*> all_placements();

  /// Loads, in a new instance, the code whose variables hold addresses from the loader.
  static void restore_all();

  Library* library() const { return library_; }

  /// Whether the code was loaded as a module of `context`, and so ends with it.
  bool belongs_to(const Context& context) const { return home_ == &context; }

  /// The module of a library in `context`, which the driver has just called `driver_side`.
  Module& module_in(Context& context, CUmodule driver_side);

  /// The code's module in `context`, loaded if need be. The context must be current.
  CUmodule driver_module(Context& context);

  /// The same for a library: the one whose kernels may run there.
  CUlibrary driver_library(Context& context);

  /// Whether the library for `context` is known, at no cost, to be the program's own.
  bool runs_in(const Context* context) const { return context == first_context_ || !is_placed_; }

  /// Whether the library for `context` is a copy.
  bool has_copy_in(Context& context);
  std::vector<Context*> contexts_with_copies();
  void unload_copies();

  /// The current instance's handles of the library and its copies.
  std::vector<CUlibrary> built_libraries();

  /// Null if the code is not placed, or has not been loaded in any context.
  std::shared_ptr<const PreparedImage> any_prepared();

  /// Null if the code is not placed. The code is loaded in `context` first.
  const Placement* placement_in(Context& context);

  /// A variable or constant of the module in `context`, which must be current. Nothing if there is none.
  std::optional<Range> find_variable(Context& context, const char* name);

  /// The context of a module; null for a library.
  Context* home() const { return home_; }

  /// Loads the program's own library or module in an instance that is not current yet.
  template <class Handle>
  Handle load_ahead(const driver::Instance& instance) const;

  /// Whether `load_ahead` is sure to have no PTX to compile, which may take any time.
  bool has_cubin() const;

  /// Takes a library or a module that was loaded ahead of time in the instance that is now current.
  void move_to(CUlibrary library, CUmodule module);

  /// For a thread outside any call: the image stays readable while `read` runs. False if the code is
  /// unloaded. `work` names it in the message of a deadlock.
  bool while_loaded(FunctionRef<void()> read, const char* work = "reading a module");

  Image image;

 private:
  friend class Library;
  friend class Module;
  friend class KernelTable;
  class Copy;

  template <class Handle>
  Handle load_first(Context& context, JitOptions& jit, FunctionRef<Handle()> as_given);
  template <class Handle>
  Handle load_again(Placement* placement);
  std::shared_ptr<Copy> copy_in(Context& context);
  std::vector<std::shared_ptr<Copy>> copies();
  void restore();

  Context* const home_;
  Library* library_ = nullptr;
  bool is_placed_ = false;
  std::unique_ptr<Placement> first_;
  std::atomic<const Context*> first_context_ = nullptr;  // Until that context ends.

  std::once_flag has_kernels_;
  std::shared_ptr<KernelTable> kernels_;

  Mutex<LockKind::code_copies> copies_mutex_;                          // For the next two.
  std::map<unsigned, std::shared_ptr<const PreparedImage>> prepared_;  // By architecture.
  std::map<Context*, std::shared_ptr<Copy>> copies_;

  Mutex<LockKind::code_image> image_mutex_;  // For the next.
  bool is_loaded_ = true;

  Mutex<LockKind::code_modules> mutex_;  // For what follows.
  std::vector<Module*> modules_;
};

}  // namespace unstick::objects
