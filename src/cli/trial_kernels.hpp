#pragma once

namespace unstick::cli {

/// PTX for an old target, so that the driver can compile it for whichever GPU is there.
constexpr const char* trial_kernels = R"(
.version 7.0
.target sm_52
.address_size 64

.visible .entry doctor_store(
  .param .u64 address,
  .param .u32 value
)
{
  .reg .u64 %target;
  .reg .u32 %word;
  ld.param.u64 %target, [address];
  ld.param.u32 %word, [value];
  st.global.u32 [%target], %word;
  ret;
}

.visible .entry doctor_spin(
  .param .u64 nanoseconds
)
{
  .reg .u64 %length, %end, %now;
  .reg .pred %early;
  ld.param.u64 %length, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %now, %length;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra again;
  ret;
}
)";

}  // namespace unstick::cli
