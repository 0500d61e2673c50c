#include "diagnose/kernel_code.hpp"

#include "objects/code/function.hpp"
#include "support/bytes.hpp"

namespace unstick::diagnose::kernel_code {
namespace {

/// Several images may have a kernel of one name.
std::vector<std::shared_ptr<objects::Code>> code_with(const std::string& kernel) {
  std::vector<std::shared_ptr<objects::Code>> found = objects::Code::all();
  std::erase_if(found, [&](const auto& code) {
    const std::vector<objects::Kernel*> all = objects::KernelTable::of(*code).all();
    return std::none_of(all.begin(), all.end(), [&](auto* each) { return &each->name() == &kernel; });
  });
  return found;
}

bool any_image(const std::string& kernel, FunctionRef<bool(const objects::PreparedImage&)> test) {
  const std::vector<std::shared_ptr<objects::Code>> all = code_with(kernel);
  return std::any_of(all.begin(), all.end(), [&](const auto& code) {
    const std::shared_ptr<const objects::PreparedImage> prepared = code->any_prepared();
    return prepared && test(*prepared);
  });
}

}  // namespace

std::optional<bool> can_assert(const std::string& kernel, const std::string& condition) {
  std::optional<bool> can;
  for (const auto& code : code_with(kernel)) {
    const std::shared_ptr<const objects::PreparedImage> prepared = code->any_prepared();
    if (!prepared || !prepared->why_unread.empty() || !prepared->state.managed.empty()) return std::nullopt;
    // An assert's text is in variables, and an image that has any is prepared as a cubin.
    const std::string& cubin = prepared->cubin;
    const auto is_assert = [](std::string_view name) { return name == "__assertfail"; };
    try {
      if (cubin.find(condition) != cubin.npos && ptx::users_of(cubin, is_assert).may_include(kernel))
        return true;
    } catch (const Malformed&) {
      return std::nullopt;
    }
    can = false;
  }
  return can;
}

bool calls_malloc(const std::string& kernel) {
  return any_image(kernel, [&](const objects::PreparedImage& each) {
    return each.state.heap_users.names.contains(kernel);
  });
}

bool may_launch_kernels(const std::string& kernel) {
  return any_image(kernel, [](const objects::PreparedImage& each) {
    return each.cubin.find("LaunchDevice") != std::string::npos;
  });
}

}  // namespace unstick::diagnose::kernel_code
