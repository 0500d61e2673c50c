#include "contexts.hpp"
#include "cubin.hpp"

namespace sim {
namespace {

/// It takes one input, of PTX.
struct Linker : Resource {
  using Handle = CUlinkState;
  std::string text;
  std::string cubin;
};

}  // namespace

SIM_API cuLinkCreate_v2(unsigned, CUjit_option*, void**, CUlinkState* linker) {
  return enter(__func__, [&] { out(linker) = handle_of(create<Linker>({&current_context()})); });
}

SIM_API cuLinkAddData_v2(CUlinkState linker, CUjitInputType type, void* data, size_t size, const char*,
                         unsigned, CUjit_option*, void**) {
  return enter(__func__, [&] {
    std::string& text = get<Linker>(linker).text;
    require(type == CU_JIT_INPUT_PTX && text.empty(), CUDA_ERROR_NOT_SUPPORTED);
    text.assign(&out(static_cast<const char*>(data)), size);
  });
}

SIM_API cuLinkComplete(CUlinkState linker, void** image, size_t* size) {
  return enter(__func__, [&] {
    std::string& cubin = get<Linker>(linker).cubin = write_cubin(get<Linker>(linker).text.c_str());
    out(image) = cubin.data();
    out_if_wanted(size, cubin.size());
  });
}

SIM_API cuLinkDestroy(CUlinkState linker) {
  return enter(__func__, [&] { destroy(get<Linker>(linker)); });
}

}  // namespace sim
