#include "lost_work/foreign_writes.hpp"

#include "objects/code/arguments.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"
#include "support/bytes.hpp"
#include "support/per_thread.hpp"

namespace unstick::lost_work::foreign_writes {

bool Argument::is_const() const {
  const std::vector<std::string> types = report::parameter_types(report::demangled(*kernel));
  return parameter < types.size() && report::points_to_const(types[parameter]);
}

std::span<const Argument> pointers_given(const objects::Kernel& kernel, void** parameters, void** extra) {
  std::vector<Argument>& found = PerThread<std::vector<Argument>>::get();
  found.clear();
  const auto* layout = kernel.known_parameters();
  if (layout == nullptr) return found;
  const objects::GivenArguments given(*layout, parameters, extra);
  for (unsigned i = 0; i < layout->size(); ++i) {
    const auto* value = static_cast<const char*>(given.at(i));
    for (size_t at = 0; value != nullptr && at + sizeof(uint64_t) <= (*layout)[i].size;
         at += sizeof(uint64_t)) {
      const auto word = load_unaligned<uint64_t>(value + at);
      if (objects::may_be_address(word)) found.push_back({word, &kernel.name(), i});
    }
  }
  return found;
}

}  // namespace unstick::lost_work::foreign_writes
