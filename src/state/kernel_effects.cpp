#include "state/kernel_effects.hpp"

#include <fmt/core.h>

#include "report/render.hpp"
#include "state/uncarried.hpp"
#include "state/variables.hpp"
#include "support/bytes.hpp"

namespace unstick::state::kernel_effects {
namespace {

using report::demangled;

std::set<CUdevice> devices_in_use() {
  std::set<CUdevice> devices;
  for (const Context* context : Context::all_active()) devices.insert(context->device());
  return devices;
}

/// Reads each module once, and names each piece of state once.
class Survey {
 public:
  void add_kernel(Kernel& kernel, CUdevice device) {
    const ptx::Effects effects = facts(kernel.code(), device).effects_of(kernel.name());
    const auto note = [&](const std::string& what, const char* verb) {
      add(what, fmt::format("{}, which {} {}", what, demangled(kernel.name()), verb), effects.guessed);
    };
    for (const std::string& name : effects.written) note("the variable " + demangled(name), "can write");
    for (const std::string& name : effects.stored) note("the address of " + demangled(name), "can store");
    if (effects.uses_heap) note("the device heap", "can use");
  }

  void add_variable(Variable& variable) {
    const CUdevice device = variable.context().device();
    const ptx::Variable* declared = facts(variable.code(), device).variable(variable.name());
    const Variable::Escapes escapes = variable.escapes();
    const std::string what = "the variable " + demangled(variable.name());
    if (declared != nullptr && declared->managed) found.push_back({"managed memory (" + what + ")"});
    if (declared != nullptr && declared->holds_addresses)
      add(what, what + ", which holds addresses in its module");
    if (escapes.address_stored) add(what, what + ", whose address is stored in device memory");
    if (escapes.written_unseen) add(what, what + ", which was written in a way that can't be followed");
    if (declared != nullptr && ptx::is_known_read_only(*declared)) return;
    for (const auto& [kernel, parameter] : escapes.passed) {
      if (!facts(kernel->code(), device).may_write_through(kernel->name(), parameter)) continue;
      add(what, fmt::format("{}, which {} can write through a parameter", what, demangled(kernel->name())));
    }
  }

  void add_unreadable(const std::string& name, const Malformed& why) {
    add(why.what(), fmt::format("the module of {}, which can't be read: {}", demangled(name), why.what()));
  }

  Obstacles found;

 private:
  ptx::ModuleFacts& facts(const Code& code, CUdevice device) {
    const auto known = facts_.find({&code, device});
    if (known != facts_.end()) return known->second;
    return facts_.emplace(std::pair(&code, device), code.image.facts(device)).first->second;
  }

  void add(const std::string& subject, std::string what, bool guessed = false) {
    if (named_.insert(subject).second) found.push_back({std::move(what), true, guessed});
  }

  std::map<std::pair<const Code*, CUdevice>, ptx::ModuleFacts> facts_;
  std::set<std::string> named_;
};

}  // namespace

Obstacles obstacles() {
  Survey survey;
  const std::set<CUdevice> devices = devices_in_use();
  for (const auto& code : Code::all()) {
    for (Kernel* kernel : code->kernels()) {
      for (const CUdevice device : devices) {
        try {
          if (kernel->was_launched(device)) survey.add_kernel(*kernel, device);
        } catch (const Malformed& why) {
          survey.add_unreadable(kernel->name(), why);
        }
      }
    }
  }
  for (const auto& variable : variables::all()) {
    try {
      survey.add_variable(*variable);
    } catch (const Malformed& why) {
      survey.add_unreadable(variable->name(), why);
    }
  }
  return std::move(survey.found);
}

void note_unloading(Code& code) {
  for (const CUdevice device : devices_in_use()) {
    std::optional<ptx::ModuleFacts> facts;
    for (const Kernel* kernel : code.kernels()) {
      if (!kernel->was_launched(device)) continue;
      try {
        if (!facts) facts.emplace(code.image.facts(device));
        if (!facts->effects_of(kernel->name()).uses_heap) continue;
      } catch (const Malformed&) {
        // Then it may have.
      }
      return uncarried::taint(uncarried::Kind::device_heap, "used by a module since unloaded");
    }
  }
}

void clear() {
  for (const auto& code : Code::all()) {
    for (Kernel* kernel : code->kernels()) kernel->clear_launched();
  }
  for (const auto& variable : variables::all()) {
    variable->change_escapes([](Variable::Escapes& escapes) { escapes = {}; });
  }
}

}  // namespace unstick::state::kernel_effects
