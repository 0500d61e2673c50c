#include "diagnose/suspect_arguments.hpp"

#include <map>

#include "report/signatures.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {

SuspectArguments suspect_arguments(const Candidates& candidates) {
  SuspectArguments found{{}, candidates.is_complete};
  std::map<const std::string*, std::vector<std::string>> types_of;
  for (const Candidate& each : candidates.all) {
    const objects::Pointers& pointers = each.record.pointers;
    found.are_complete &= !pointers.is_cut;
    if (pointers.count == 0) continue;
    const auto [types, is_new] = types_of.try_emplace(each.record.launch.kernel);
    if (is_new) types->second = report::parameter_types(report::demangled(*types->first));
    std::vector<Argument>& arguments = found.of_launches.emplace_back();
    for (const objects::Pointers::Word word : std::span(pointers.words).first(pointers.count)) {
      const std::string type = word.parameter < types->second.size() ? types->second[word.parameter] : "";
      arguments.push_back({word.address, report::points_to_const(type)});
    }
  }
  return found;
}

}  // namespace unstick::diagnose
