// Prints the name of the first GPU. It is built as a program and as libraries, each with a run path to the
// simulator, and either links to the driver or, with OPENS_DRIVER, opens it.

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <cstdio>

#ifdef OPENS_DRIVER
#define FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))
#else
#define FUNCTION(name) name
#endif

int main() {
  std::array<char, 64> name{};
  if (FUNCTION(cuInit)(0) != CUDA_SUCCESS ||
      FUNCTION(cuDeviceGetName)(name.data(), name.size(), 0) != CUDA_SUCCESS)
    return 1;
  return std::puts(name.data()) < 0 ? 1 : 0;
}
