#include "diagnose/launch_details.hpp"

#include "objects/code/arguments.hpp"
#include "options/settings.hpp"

namespace unstick::diagnose {

std::shared_ptr<const objects::LaunchDetails> details_of(const objects::Function& function,
                                                         const objects::Context* context,
                                                         const Attempted& launch, void** parameters,
                                                         void** extra) {
  const objects::Kernel& kernel = function.kernel();
  const std::vector<objects::Kernel::Parameter>* layout = kernel.known_parameters();
  if (options::settings().capture.empty() || layout == nullptr) return nullptr;
  const objects::GivenArguments given(*layout, parameters, extra);
  std::string arguments(layout->empty() ? 0 : layout->back().offset + layout->back().size, '\0');
  for (size_t i = 0; i < layout->size(); ++i) {
    if (given.at(i) == nullptr) return nullptr;
    std::memcpy(&arguments[(*layout)[i].offset], given.at(i), (*layout)[i].size);
  }
  return std::make_shared<objects::LaunchDetails>(
      objects::LaunchDetails{kernel.code().weak_from_this(), &kernel, context, launch.shared_bytes,
                             launch.cluster, launch.is_cooperative, std::move(arguments)});
}

}  // namespace unstick::diagnose
