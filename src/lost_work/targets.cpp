#include "lost_work/targets.hpp"

#include <algorithm>

#include "objects/code/arguments.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"

namespace unstick::lost_work {

void Targets::set_older(std::span<const uint64_t> starts) {
  all.clear();
  kernel = nullptr;
  blocks::for_each_older(starts, [&](uint64_t start, objects::Tick born) { all.push_back({start, born}); });
}

void Targets::set_given(const objects::Kernel& foreign, void** parameters, void** extra, objects::Tick time) {
  all.clear();
  kernel = &foreign.name();
  const auto* layout = foreign.known_parameters();
  if (layout == nullptr) return;
  const objects::GivenArguments given(*layout, parameters, extra);
  for (unsigned i = 0; i < layout->size(); ++i) {
    const auto* value = static_cast<const char*>(given.at(i));
    for (size_t at = 0; value != nullptr && at + sizeof(uint64_t) <= (*layout)[i].size;
         at += sizeof(uint64_t)) {
      const auto word = load_unaligned<uint64_t>(value + at);
      if (objects::may_be_address(word)) all.push_back({word, time, i});
    }
  }
}

uint64_t Targets::hash() const {
  constexpr uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t sum = address_of(kernel);
  for (const Target& each : all) sum = (sum * odd + each.address) * odd + each.parameter;
  return sum;
}

bool Targets::are_replaced_by(const Targets& later) const {
  return kernel == nullptr &&
         std::equal(all.begin(), all.end(), later.all.begin(), later.all.end(),
                    [](const Target& one, const Target& other) { return one.born != other.born; });
}

std::optional<uint64_t> TargetFinder::start_of(const Target& target, const std::string* kernel) {
  if (kernel == nullptr)
    return blocks::born(target.address) == target.born ? std::optional(target.address) : std::nullopt;
  const std::optional<blocks::Holder> block = blocks::holder_of(target.address);
  const bool is_written =
      block && !block->is_lost && block->born < target.born && !is_const(*kernel, target.parameter);
  return is_written ? std::optional(block->start) : std::nullopt;
}

bool TargetFinder::is_any_left(const Targets& targets) {
  return std::any_of(targets.all.begin(), targets.all.end(),
                     [&](const Target& each) { return start_of(each, targets.kernel).has_value(); });
}

bool TargetFinder::is_const(const std::string& kernel, unsigned parameter) {
  const auto [known, is_new] = parameter_types_.try_emplace(&kernel);
  std::vector<std::string>& types = known->second;
  if (is_new) types = report::parameter_types(report::demangled(kernel));
  return parameter < types.size() && report::points_to_const(types[parameter]);
}

}  // namespace unstick::lost_work
