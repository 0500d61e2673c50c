#include "driver/environment.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>

#include "support/keep_first.hpp"

namespace unstick::driver::environment {
namespace {

using Values = std::map<std::string, std::string, std::less<>>;

std::atomic<Values*> remembered = nullptr;

}  // namespace

void remember() {
  if (remembered != nullptr) return;
  auto values = std::make_unique<Values>();
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    const std::string_view entry = *each;
    if (const size_t sign = entry.find('='); sign != std::string_view::npos)
      values->emplace(entry.substr(0, sign), entry.substr(sign + 1));
  }
  keep_first(remembered, std::move(values));
}

char* get(const char* name) {
  Values* values = remembered;
  if (values == nullptr) return std::getenv(name);
  const auto found = values->find(std::string_view(name));
  return found != values->end() ? found->second.data() : nullptr;
}

char* get_securely(const char* name) { return getauxval(AT_SECURE) != 0 ? nullptr : get(name); }

}  // namespace unstick::driver::environment
