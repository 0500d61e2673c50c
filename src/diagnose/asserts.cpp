#include "diagnose/asserts.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "diagnose/kernel_code.hpp"
#include "report/signatures.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {
namespace {

bool is_slice(const Candidate& candidate) { return candidate.record.cluster[0] != 0; }

bool is_within(const report::Shape& index, const report::Shape& shape) {
  return std::equal(index.begin(), index.end(), shape.begin(), std::less());
}

/// An assert gives its function as "blur", or as "void ops::<unnamed>::blur(T*) [with T = float]".
bool is_function(const std::string& kernel, const std::string& printed) {
  constexpr std::string_view unnamed = "<unnamed>::";
  std::string function = printed.substr(0, printed.find(" [with "));
  for (size_t at = 0; (at = function.find(unnamed)) != function.npos;) function.erase(at, unnamed.size());
  const std::string name = report::demangled(kernel);
  if (!function.ends_with(')')) return ("::" + report::short_name(name)).ends_with("::" + function);
  // A device function may be named like some kernel. A kernel with a C name shows no parameters.
  const bool may_differ = printed.find(" [with ") != printed.npos || name == kernel;
  return function.starts_with("void ") && report::short_name(name) == report::short_name(function) &&
         (may_differ || report::parameter_types(name).size() == report::parameter_types(function).size());
}

/// A slice's grid is one row of clusters.
report::Shape own_block(const objects::LaunchRecord& slice, const report::Shape& block) {
  uint64_t cluster = slice.first_cluster + block[0] / slice.cluster[0];
  report::Shape own{};
  for (int axis = 0; axis < 3; ++axis) {
    const uint64_t clusters = slice.launch.grid[axis] / slice.cluster[axis];
    own[axis] = cluster % clusters * slice.cluster[axis] + block[axis] % slice.cluster[axis];
    cluster /= clusters;
  }
  return own;
}

}  // namespace

void narrow_to(report::Assertion& assertion, Candidates& candidates) {
  std::vector<Candidate>& all = candidates.all;
  const auto is_any = [&](auto test) { return std::any_of(all.begin(), all.end(), test); };
  const auto keep_if_any = [&](auto test) {
    if (is_any(test)) std::erase_if(all, std::not_fn(test));
  };
  // The assert may then be that of a child kernel, which has a shape and a name of its own.
  if (is_any([](const Candidate& each) {
        return kernel_code::may_launch_kernels(*each.record.launch.kernel);
      })) {
    if (is_any(is_slice)) assertion.block.reset();
    return;
  }
  keep_if_any([&](const Candidate& each) {
    return is_within(assertion.thread, each.record.launch.block) &&
           (is_slice(each) || is_within(*assertion.block, each.record.launch.grid));
  });

  std::map<const std::string*, std::optional<bool>> answers;
  const auto can_assert = [&](const Candidate& each) {
    const auto [answer, is_new] = answers.try_emplace(each.record.launch.kernel);
    if (is_new) answer->second = kernel_code::can_assert(*answer->first, assertion.condition);
    return answer->second;
  };
  // Unless some cubin has the text, the driver may have printed it otherwise.
  if (is_any([&](const Candidate& each) { return can_assert(each).value_or(false); }))
    keep_if_any([&](const Candidate& each) { return can_assert(each).value_or(true); });
  keep_if_any(
      [&](const Candidate& each) { return is_function(*each.record.launch.kernel, assertion.function); });

  if (is_any(is_slice))
    assertion.block =
        all.size() == 1 ? std::optional(own_block(all.front().record, *assertion.block)) : std::nullopt;
}

}  // namespace unstick::diagnose
