// The kernel's name shows the target for which it was compiled.

#define JOIN(kind, architecture) kind##architecture
#define NAMED(kind, architecture) JOIN(kind, architecture)

#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
extern "C" __global__ void NAMED(specific_, __CUDA_ARCH__)() {}
#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
extern "C" __global__ void NAMED(family_, __CUDA_ARCH__)() {}
#else
extern "C" __global__ void NAMED(plain_, __CUDA_ARCH__)() {}
#endif
