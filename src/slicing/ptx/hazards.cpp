#include "slicing/ptx/hazards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "image/cubin.hpp"
#include "slicing/ptx/address_flow.hpp"
#include "slicing/ptx/unsliceable.hpp"

namespace unstick::ptx {
namespace {

using Cause = Unsliceable::Cause;

[[noreturn]] void refuse_launch() {
  throw Unsliceable("it launches work from the device", Cause::device_launch);
}

bool launches(std::string_view function) {
  const std::initializer_list<std::string_view> prefixes{"cudaLaunchDevice", "cudaGetParameterBuffer",
                                                         "cudaGraphLaunch", "__cudaCDP2Launch",
                                                         "__cudaCDP2GetParameterBuffer"};
  return std::any_of(prefixes.begin(), prefixes.end(), [&](auto each) { return function.starts_with(each); });
}

/// The driver links these into any module, and their state belongs to the context.
bool is_system_call(std::string_view function) {
  return is_heap_call(function) || is_one_of(function, {"vprintf", "__assertfail"});
}

/// The function or register that a call goes to, after its list of results.
std::string_view target_of(const Statement& call) {
  Tokenizer tokens(call.operands);
  while (tokens.peek().starts_with('.')) tokens.next();
  if (tokens.accept("(")) {
    while (tokens.required() != ")") {
    }
    tokens.accept(",");
  }
  return tokens.next();
}

void check_functions(const Module& module, const Statement& statement, Module::Uses uses) {
  const bool is_call = statement.kind == Statement::Kind::instruction && stem(statement.word) == "call";
  const std::string_view target = is_call ? target_of(statement) : std::string_view();
  bool is_direct = false;
  for (const std::string_view use : uses) {
    if (module.find(stem(use))->kind != Item::Kind::function) continue;
    if (use.data() != target.data()) throw Unsliceable("it takes a function's address", Cause::indirect_call);
    is_direct = true;
  }
  if (is_call && !is_direct) throw Unsliceable("it calls a function through a pointer", Cause::indirect_call);
}

void check_instruction(const Statement& instruction) {
  const std::string_view family = stem(instruction.word);
  if (family == "clusterlaunchcontrol") throw Unsliceable("it takes over the work of other blocks");
  const bool asks_space =
      family == "isspacep" || (family == "cvta" && has_directive(instruction.text, {".to"}));
  if (asks_space && has_directive(instruction.text, {".const"})) {
    throw Unsliceable("it depends on where its module's constants lie");
  }
  Tokenizer tokens(instruction.operands);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    // Cooperative groups read these two, which are zero unless the launch is cooperative.
    if (token == "%envreg1" || token == "%envreg2") continue;
    if (token == "%gridid" || token.starts_with("%envreg")) {
      throw Unsliceable(fmt::format("it reads {}, which may differ between slices", token));
    }
  }
}

void check_declaration(const Item& item, const Statement& statement, Module::Uses uses,
                       const Module& module) {
  if (item.is_routine() && has_directive(statement.text, {".global"})) {
    throw Unsliceable("it declares a global variable inside a function");
  }
  // Only a generic or global address means the same in both modules.
  const char* scanned = statement.text.data();
  for (const std::string_view use : uses) {
    std::string_view before_last;
    std::string_view last;
    Tokenizer tokens({scanned, use.data()});
    for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
      before_last = std::exchange(last, token);
    }
    scanned = use.end();
    if (before_last != "generic" && !module.find(stem(use))->is_global) {
      throw Unsliceable("it depends on where its module's variables lie");
    }
  }
}

void check_interface(const Item& item) {
  if (has_directive(item.is_routine() ? item.parameters : item.text,
                    {".tex", ".texref", ".surfref", ".samplerref"})) {
    throw Unsliceable("it uses a texture or surface reference");
  }
  if (has_directive(item.directives, {".blocksareclusters"})) {
    throw Unsliceable("its grid is counted in clusters (__block_size__)");
  }
  if (item.kind == Item::Kind::function && !item.has_body && !is_system_call(item.name)) {
    throw Unsliceable(fmt::format("it calls {}, which is defined elsewhere", item.name));
  }
}

}  // namespace

void refuse_hazards(const Module& module, const std::vector<const Item*>& reached) {
  // A launch brings other hazards with it, and is the one worth telling the user.
  for (const Item* item : reached) {
    if (item->kind == Item::Kind::function && launches(item->name)) refuse_launch();
  }
  for (const Item* item : reached) {
    module.visit(*item, [&](const Statement& statement, Module::Uses uses) {
      for (const std::string_view use : uses) {
        if (module.find(stem(use))->kind == Item::Kind::kernel) {
          throw Unsliceable("it takes a kernel's address", Cause::indirect_call);
        }
      }
      check_functions(module, statement, uses);
      if (statement.kind == Statement::Kind::instruction) check_instruction(statement);
      if (statement.kind == Statement::Kind::declaration) check_declaration(*item, statement, uses, module);
    });
  }
  for (const Item* item : reached) check_interface(*item);
}

void refuse_stored_constants(std::string_view text, const std::vector<std::string>& constants) {
  const std::unordered_set<std::string_view> names(constants.begin(), constants.end());
  Names handed_on;
  bool may_be_stored = false;
  for (const Routine& routine : read_routines(text)) {
    AddressFlow flow = trace_addresses(routine, names);
    if (!flow.stored.empty())
      throw Unsliceable(fmt::format("it stores the address of the constant {}", *flow.stored.begin()));
    handed_on.merge(flow.handed_on);
    may_be_stored |= flow.stores_what_it_is_given;
  }
  if (may_be_stored && !handed_on.empty())
    throw Unsliceable(
        fmt::format("a function of it may store the address of the constant {}", *handed_on.begin()));
}

}  // namespace unstick::ptx
