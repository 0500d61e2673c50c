// A libcuda.so.1 that, like WSL2's, has the driver's names and hands out the functions of another file.

#include <cuda.h>
#include <dlfcn.h>

namespace {

template <class... Arguments>
CUresult forward(const char* name, Arguments... arguments) {
  static void* const driver = dlopen(SIMULATOR, RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<CUresult (*)(Arguments...)>(dlsym(driver, name))(arguments...);
}

}  // namespace

CUresult cuInit(unsigned flags) { return forward("cuInit", flags); }

CUresult cuDriverGetVersion(int* version) { return forward("cuDriverGetVersion", version); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return forward("cuDeviceGetName", name, length, device);
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  return forward("cuGetProcAddress_v2", name, function, version, flags, status);
}
