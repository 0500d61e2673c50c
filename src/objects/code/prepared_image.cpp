#include "objects/code/prepared_image.hpp"

#include <cstdlib>
#include <memory>

#include "image/image.hpp"
#include "image/unbind_variables.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {
namespace {

/// The driver's own switch, under which the driver passes over a fat binary's machine code.
bool is_compilation_forced() {
  const char* value = std::getenv("CUDA_FORCE_PTX_JIT");
  return value != nullptr && std::atoi(value) != 0;
}

/// The linker is the only way to have the driver's compiler give up a cubin. The linker uses the same cache
/// as a load.
std::string compile(const std::vector<std::string_view>& parts, JitOptions& jit) {
  CUlinkState linker = nullptr;
  DRIVER(cuLinkCreate_v2).or_throw(jit.options.size(), jit.options.data(), jit.values.data(), &linker);
  const std::unique_ptr<CUlinkState_st, void (*)(CUlinkState)> owner(linker, [](CUlinkState made) {
    DRIVER(cuLinkDestroy)(made);
  });
  for (const std::string_view part : parts) {
    const bool is_text = ptx::targets_of(part).empty();
    // Text from a file has its NUL just past its end.
    const size_t size = is_text ? std::strlen(part.data()) + 1 : part.size();
    DRIVER(cuLinkAddData_v2)
        .or_throw(linker, is_text ? CU_JIT_INPUT_PTX : CU_JIT_INPUT_FATBINARY, const_cast<char*>(part.data()),
                  size, nullptr, 0, nullptr, nullptr);
  }
  void* cubin = nullptr;
  size_t size = 0;
  DRIVER(cuLinkComplete).or_throw(linker, &cubin, &size);
  return {static_cast<const char*>(cubin), size};
}

/// Nothing if the image's PTX shows that there is no state.
std::optional<std::string> compile_if_stateful(const Image& image, unsigned architecture, JitOptions& jit) {
  const std::vector<Image::Source> sources = image.sources(architecture);
  if (sources.empty()) throw Malformed("it has neither a cubin nor PTX for this GPU");
  const auto has_state = [](const Image::Source& each) { return ptx::may_keep_state(each.text); };
  if (std::none_of(sources.begin(), sources.end(), has_state)) return std::nullopt;
  std::vector<std::string_view> parts = image.parts();
  // With no linked cubin for this GPU, the driver links the parts again.
  if (parts.size() > 1) parts.erase(parts.begin());
  return compile(parts, jit);
}

}  // namespace

PreparedImage::PreparedImage(const Image& image, unsigned gpu_architecture, JitOptions& jit)
    : architecture(gpu_architecture) {
  try {
    const std::string_view whole = image.parts().front();
    const bool skips_cubins = is_compilation_forced() && !ptx::targets_of(whole).empty();
    std::optional<std::string> code = skips_cubins ? std::nullopt : ptx::cubin_for(whole, architecture);
    is_compiled = !code;
    if (!code) code = compile_if_stateful(image, architecture, jit);
    if (!code) return;
    state = ptx::read_state(*code);
    // The driver gives managed variables memory of another kind, and finds them by their symbols.
    if (!state.managed.empty()) return;
    if (!state.globals.empty()) {
      cubin = ptx::unbind_variables(std::move(*code));
    } else if (is_compiled) {
      cubin = std::move(*code);
    }
  } catch (const Malformed& why) {
    why_unread = why.what();
  } catch (const driver::Failure& failure) {
    if (may_pass(failure)) throw;
    why_unread = failure.what();
  }
}

}  // namespace unstick::objects
