#include "intercept/exceptions.hpp"

#include "driver/errors.hpp"
#include "report/publish.hpp"

namespace unstick::intercept {

CUresult code_of_exception() {
  try {
    throw;
  } catch (const driver::Failure& failure) {
    return failure.code();
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& failure) {
    report::say(std::string("internal error: ") + failure.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

CUresult caught(FunctionRef<CUresult()> body) {
  try {
    return body();
  } catch (const std::exception&) {
    return code_of_exception();
  }
}

}  // namespace unstick::intercept
