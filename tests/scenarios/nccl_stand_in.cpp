// A library with NCCL's name, from within which a test can call CUDA.

extern "C" void scenario_call_from_library(void (*body)(), int* calls) {
  body();
  ++*calls;  // So that this frame stays on the stack.
}
