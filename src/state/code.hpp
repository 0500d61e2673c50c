#pragma once

#include <map>

#include "state/context.hpp"
#include "state/image.hpp"

namespace unstick::state {

class Code;
class Function;
class Kernel;

/// A `CUlibrary`: code that belongs to no context.
class Library final : public Object<CUlibrary> {
 public:
  Library(CUlibrary real, Code& code) : Object(real), code_(code) {}
  Code& code() const { return code_; }

 private:
  CUlibrary rebuild() override;

  Code& code_;
};

/// A `CUmodule`: code in one context, loaded there directly or on behalf of a library.
class Module final : public Object<CUmodule> {
 public:
  Module(CUmodule real, Code& code, Context& context) : Object(real), code_(code), context_(context) {}
  Code& code() const { return code_; }
  Context& context() const { return context_; }

  /// The last generation in which all its functions were taken on.
  std::atomic<driver::Generation> adopted_in = ~driver::Generation{0};

 private:
  CUmodule rebuild() override;

  Code& code_;
  Context& context_;
};

/// One image that the program has loaded, and all the handles that lead into it.
class Code : public std::enable_shared_from_this<Code> {
 public:
  static Library& add_library(Image image, CUlibrary real);
  static Module& add_module(Image image, CUmodule real, Context& context);

  /// The driver has unloaded it. Ends this object.
  void remove();

  static std::vector<std::shared_ptr<Code>> all();
  static void forget(Context& context);

  Code(Image loaded, Context* home) : image(std::move(loaded)), home_(home) {}

  Library* library() const { return library_; }

  /// Whether it was loaded as a module of `context`, and so ends with it.
  bool belongs_to(const Context& context) const { return home_ == &context; }

  /// The module of a library in `context`, which the driver has just called `real`.
  Module& module_in(Context& context, CUmodule real);

  /// Its module in the current context, loaded if need be.
  CUmodule real_module();

  /// The program's handle for a function that the driver has just called `real`. A null `context`
  /// means a library's `CUkernel`.
  Function& function(std::string_view name, Context* context, CUfunction real);

  /// The same for a function that the program holds by the driver's own value. Null if that is taken.
  Function* function_held_as(std::string_view name, Context& context, CUfunction real);

  std::vector<Kernel*> kernels();

  /// The context of a module; null for a library.
  Context* home() const { return home_; }

  /// Takes a library or a module that was loaded ahead of time in the instance that is now current.
  void move_to(CUlibrary library, CUmodule module);

  /// For a thread outside the door: the image stays readable while `read` runs. False if it is gone already.
  bool while_loaded(FunctionRef<void()> read);

  /// The image is read once for each device, which may take a while. Throws `Malformed`.
  void with_facts(CUdevice device, FunctionRef<void(ptx::ModuleFacts&)> use);
  bool has_read_facts() const { return has_read_facts_; }

  Image image;

 private:
  void drop_context(Context& context);

  Context* const home_;
  Library* library_ = nullptr;
  std::atomic<bool> has_read_facts_ = false;

  std::mutex image_mutex_;  // For the next two.
  bool is_loaded_ = true;
  std::map<CUdevice, ptx::ModuleFacts> facts_;

  std::mutex mutex_;  // For what follows.
  std::vector<Module*> modules_;
  std::map<std::string_view, std::shared_ptr<Kernel>> kernels_;
  std::multimap<const Kernel*, Function*> functions_;
};

}  // namespace unstick::state
