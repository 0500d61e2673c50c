// Some programs open the driver as libcuda.so. This library has that name and depends on the shim, so
// that what they look up in it is the shim's.
