#include "ptx/module_facts.hpp"

#include <algorithm>

#include "ptx/cubin.hpp"
#include "ptx/image.hpp"
#include "ptx/program.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

bool is_virtual_table(std::string_view name) { return name.starts_with("_ZTV"); }

}  // namespace

ModuleFacts::ModuleFacts(std::vector<std::string_view> images, unsigned architecture)
    : images_(std::move(images)), architecture_(architecture) {
  if (const auto cubin = cubin_for(images_.at(0), architecture)) {
    CubinSymbols symbols = read_symbols(*cubin);
    variables_ = std::move(symbols.variables);
    may_use_heap_ = symbols.uses_heap;
    has_cubin_ = true;
    return;
  }
  read_ptx();
}

const Variable* ModuleFacts::variable(std::string_view name) const {
  const auto found = std::find_if(variables_.begin(), variables_.end(),
                                  [&](const Variable& each) { return each.name == name; });
  return found == variables_.end() ? nullptr : &*found;
}

void ModuleFacts::read_ptx() {
  if (flows_) return;
  std::vector<std::string> texts;
  for (const std::string_view image : images_) {
    if (auto text = ptx_for(image, architecture_)) texts.push_back(std::move(*text));
  }
  if (texts.empty() && !has_cubin_) throw Malformed("it has neither a cubin nor PTX for this GPU");
  std::vector<Program> programs;
  std::unordered_set<std::string_view> symbols;
  programs.reserve(texts.size());
  for (const std::string& text : texts) programs.push_back(parse(text));
  for (const Program& program : programs) {
    if (!has_cubin_) variables_.insert(variables_.end(), program.variables.begin(), program.variables.end());
    for (const Routine& routine : program.routines) symbols.insert(routine.name);
  }
  for (const Variable& each : variables_) symbols.insert(each.name);

  flows_.emplace();
  for (const Program& program : programs) {
    for (const Routine& routine : program.routines) {
      const auto flow = flows_->emplace(routine.name, trace_addresses(routine, symbols));
      may_use_heap_ |= std::any_of(flow->second.callees.begin(), flow->second.callees.end(), is_heap_call);
    }
  }
}

Effects ModuleFacts::anything_possible() const {
  Effects effects{.written = {}, .stored = {}, .uses_heap = may_use_heap_, .guessed = true};
  for (const Variable& each : variables_) {
    if (is_virtual_table(each.name)) effects.stored.insert(each.name);
    if (!is_known_read_only(each)) effects.written.insert(each.name);
  }
  return effects;
}

void ModuleFacts::add_effects(const AddressFlow& flow, Effects& effects) const {
  for (const std::string& name : flow.mentioned) {
    const Variable* used = variable(name);
    // A function that is handed to another may be stored by that one.
    const bool is_stored = flow.stored.contains(name) || (used == nullptr && flow.written.contains(name));
    const bool is_empty_tag = used != nullptr && used->size == 1 && is_known_read_only(*used);
    if (is_stored && !is_empty_tag) effects.stored.insert(name);
    if (used == nullptr || is_virtual_table(name)) continue;
    if (flow.written.contains(name) && !is_known_read_only(*used)) effects.written.insert(name);
    // A pointer loaded from this variable may lead to any other.
    if (used->holds_addresses) effects.written.merge(anything_possible().written);
  }
  effects.uses_heap |= std::any_of(flow.callees.begin(), flow.callees.end(), is_heap_call);
}

Effects ModuleFacts::effects_of(std::string_view kernel) {
  Effects worst = anything_possible();
  if (has_cubin_ && worst.written.empty() && worst.stored.empty() && !worst.uses_heap) return {};
  read_ptx();
  if (!flows_->contains(kernel)) return worst;

  Effects effects;
  Names visited;
  std::vector<std::string_view> pending{kernel};
  while (!pending.empty()) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (!visited.emplace(name).second) continue;
    const auto [first, last] = flows_->equal_range(name);
    const bool is_builtin = is_heap_call(name) || name == "vprintf" || name == "__assertfail";
    if (first == last && !is_builtin) return worst;
    for (auto each = first; each != last; ++each) {
      const AddressFlow& flow = each->second;
      add_effects(flow, effects);
      pending.insert(pending.end(), flow.callees.begin(), flow.callees.end());
      if (!flow.calls_indirectly) continue;
      for (const auto& [other, other_flow] : *flows_) {
        if (!other_flow.is_kernel) pending.emplace_back(other);
      }
    }
  }
  return effects;
}

bool ModuleFacts::are_plain_data(const Effects& effects) const {
  const auto is_plain = [&](const std::string& name) {
    return !variable(name)->managed && !variable(name)->holds_addresses;
  };
  return !effects.uses_heap && effects.stored.empty() &&
         std::all_of(effects.written.begin(), effects.written.end(), is_plain);
}

bool ModuleFacts::may_write_through(std::string_view kernel, size_t parameter) {
  read_ptx();
  const auto [first, last] = flows_->equal_range(kernel);
  return first == last || std::any_of(first, last, [&](auto& each) {
           return each.second.written_parameters.contains(parameter);
         });
}

}  // namespace unstick::ptx
