#include "driver/xla_callbacks.hpp"

#include <array>

namespace unstick::driver::xla {
namespace {

/// An `absl::AnyInvocable`.
struct Invocable {
  std::array<uint64_t, 2> state;
  uint64_t manager;
  uint64_t invoker;  ///< 0 for an empty invocable.
};

struct Node {
  Invocable callback;
  Invocable on_error;
  uint8_t is_done;
  uint8_t is_deletable;
};

constexpr std::string_view node_call =
    "_ZN15stream_executor3gpu22StreamCallbackRegistry16HostCallbackNodeclEv";

/// An `absl::Status` is returned through a pointer. A status with no message is its code, shifted and tagged.
uint64_t* return_data_loss(uint64_t* status) {
  constexpr uint64_t data_loss = 15;
  *status = data_loss << 2U | 1U;
  return status;
}

bool has_nodes(const LoadedObject& plugin) {
  return plugin.has_function([](std::string_view name) { return name == node_call; });
}

bool is_named_as_plugin(const LoadedObject& object) { return object.file_name() == "xla_cuda_plugin.so"; }

}  // namespace

bool is_plugin(const LoadedObject& object) { return is_named_as_plugin(object) && has_nodes(object); }

Callback examine(void (*function)(void*), void* data, const LoadedCode& code) {
  const LoadedObject* plugin = code.at(reinterpret_cast<uint64_t>(function));
  if (plugin == nullptr || !is_named_as_plugin(*plugin)) return Callback::not_xla;
  if (!has_nodes(*plugin) || data == nullptr ||
      !plugin->function_at(reinterpret_cast<uint64_t>(function)).starts_with("_ZN15stream_executor3gpu"))
    return Callback::unknown;
  const auto& node = *static_cast<const Node*>(data);
  const auto is_code = [&](uint64_t word) { return plugin->code.contains(word); };
  const bool is_pending = is_code(node.callback.manager) && is_code(node.callback.invoker) &&
                          is_code(node.on_error.manager) && node.is_done == 0 && node.is_deletable == 0;
  if (!is_pending) return Callback::unknown;
  if (node.on_error.invoker == 0) return Callback::silent;
  return is_code(node.on_error.invoker) ? Callback::reporting : Callback::unknown;
}

void make_fail(void* data) {
  static_cast<Node*>(data)->callback.invoker = reinterpret_cast<uint64_t>(&return_data_loss);
}

}  // namespace unstick::driver::xla
