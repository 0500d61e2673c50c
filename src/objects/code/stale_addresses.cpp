#include "objects/code/stale_addresses.hpp"

#include "report/words.hpp"

namespace unstick::objects {

StaleAddress stale_constant(Range range, const std::string& name) {
  return {{range.start, range.size + 1}, "the constant " + report::demangled(name)};
}

}  // namespace unstick::objects
