#pragma once

/// The environment as the first instance started in it. The driver reads its settings when it starts, and a
/// program may change them afterwards, as it does with CUDA_VISIBLE_DEVICES for a child.
namespace unstick::driver::environment {

/// For when `cuInit` has succeeded. Only the first call counts.
void remember();

/// What later instances are given for `getenv` and `secure_getenv`.
char* get(const char* name);
char* get_securely(const char* name);

}  // namespace unstick::driver::environment
