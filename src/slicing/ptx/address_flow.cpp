#include "slicing/ptx/address_flow.hpp"

#include <algorithm>
#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "image/tokenizer.hpp"

namespace unstick::ptx {
namespace {

using NameSet = std::unordered_set<std::string_view>;

bool has_modifier(std::string_view opcode, std::string_view modifier) {
  return opcode.find(modifier) != std::string_view::npos;
}

/// Which names each register's value was computed from, whatever the order of the instructions.
class Tracer {
 public:
  explicit Tracer(const Routine& routine) {
    for (const Instruction& instruction : routine.body) add(instruction);
  }

  NameSet handed_on() const { return sources_of(handed_on_); }
  NameSet stored() const { return sources_of(stored_); }

  const std::vector<std::string_view>& results() const { return results_; }

 private:
  void add(const Instruction& instruction) {
    const std::string_view opcode = instruction.opcode;
    const auto& operands = instruction.operands;
    const bool touches_memory =
        std::any_of(operands.begin(), operands.end(), [](const Operand& each) { return each.is_address; });

    if (is_one_of(stem(opcode), {"call"})) return add_call(instruction);
    if (is_one_of(stem(opcode), {"setp", "bra"})) return;
    if (!touches_memory || (is_one_of(stem(opcode), {"ld"}) && has_modifier(opcode, ".param"))) {
      derive(operands[0], std::span(operands).subspan(1));
    } else if (is_one_of(stem(opcode), {"st"}) && has_modifier(opcode, ".param") && operands.size() > 1) {
      derive(operands[0], std::span(operands).subspan(1, 1));
      append(handed_on_, operands[1]);
    } else if (!is_one_of(stem(opcode), {"ld", "ldu", "prefetch", "prefetchu", "tex", "tld4"})) {
      add_write(instruction);
    }
  }

  void add_write(const Instruction& instruction) {
    const std::string_view opcode = instruction.opcode;
    const bool copies_to_shared = opcode.starts_with("cp.async.c");
    const bool is_private = has_modifier(opcode, ".local") || has_modifier(opcode, ".shared");
    if (copies_to_shared) return;
    for (const Operand& operand : instruction.operands) {
      append(handed_on_, operand);
      if (!operand.is_address && !is_private) append(stored_, operand);
    }
  }

  void add_call(const Instruction& instruction) {
    const auto& operands = instruction.operands;
    const auto target =
        std::find_if(operands.begin(), operands.end(), [](auto& each) { return !each.is_list; });
    if (target == operands.end() || target->names.empty()) return;
    if (target != operands.begin()) append(results_, operands.front());
    for (auto argument = target + 1; argument != operands.end() && argument->is_list; ++argument) {
      append(handed_on_, *argument);
    }
  }

  void derive(const Operand& result, std::span<const Operand> inputs) {
    if (result.names.empty()) return;
    std::string_view junction = result.names.front();
    if (result.names.size() > 1) {
      // A link from each result to each input would be quadratic. A number is nobody's name.
      junction = junctions_.emplace_back(std::to_string(junctions_.size()));
      for (const std::string_view name : result.names) inputs_[name].push_back(junction);
    }
    for (const Operand& input : inputs) append(inputs_[junction], input);
  }

  static void append(std::vector<std::string_view>& names, const Operand& operand) {
    names.insert(names.end(), operand.names.begin(), operand.names.end());
  }

  NameSet sources_of(std::vector<std::string_view> pending) const {
    NameSet reached;
    while (!pending.empty()) {
      const std::string_view name = pending.back();
      pending.pop_back();
      const auto inputs = inputs_.find(name);
      if (reached.insert(name).second && inputs != inputs_.end()) {
        pending.insert(pending.end(), inputs->second.begin(), inputs->second.end());
      }
    }
    return reached;
  }

  std::deque<std::string> junctions_;
  std::unordered_map<std::string_view, std::vector<std::string_view>> inputs_;
  std::vector<std::string_view> handed_on_;
  std::vector<std::string_view> stored_;
  std::vector<std::string_view> results_;
};

}  // namespace

AddressFlow trace_addresses(const Routine& routine, const NameSet& symbols) {
  AddressFlow flow;
  const Tracer tracer(routine);
  const NameSet handed_on = tracer.handed_on();
  const NameSet stored = tracer.stored();

  for (const Instruction& instruction : routine.body) {
    for (const Operand& operand : instruction.operands) {
      for (const std::string_view name : operand.names) {
        if (!symbols.contains(name)) continue;
        if (handed_on.contains(name)) flow.handed_on.emplace(name);
        if (stored.contains(name)) flow.stored.emplace(name);
      }
    }
  }
  for (const std::string_view each : routine.parameters)
    flow.stores_what_it_is_given |= !routine.is_kernel && stored.contains(each);
  for (const std::string_view each : tracer.results()) flow.stores_what_it_is_given |= stored.contains(each);
  return flow;
}

}  // namespace unstick::ptx
