#include "recovery/word_filter.hpp"

#include <array>

#include "driver/call.hpp"

namespace unstick::recovery {
namespace {

// Each block reads one piece, 16 bytes a thread at a time.
static_assert(filter_piece == 65536);
constexpr unsigned threads = 256;
constexpr const char* filter_code = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry unstick_filter(.param .u64 memory, .param .u64 lowest, .param .u64 span, .param .u64 flags) {
  .reg .pred hit, more;
  .reg .b32 block, thread, one;
  .reg .b64 at, end, low, width, flag, first, second;
  ld.param.u64 at, [memory];
  ld.param.u64 low, [lowest];
  ld.param.u64 width, [span];
  ld.param.u64 flag, [flags];
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mad.wide.u32 at, block, 65536, at;
  add.u64 end, at, 65536;
  mad.wide.u32 at, thread, 16, at;
  setp.ne.u32 hit, block, block;
next:
  ld.global.v2.u64 {first, second}, [at];
  sub.u64 first, first, low;
  sub.u64 second, second, low;
  setp.lt.or.u64 hit, first, width, hit;
  setp.lt.or.u64 hit, second, width, hit;
  add.u64 at, at, 4096;
  setp.lt.u64 more, at, end;
  @more bra next;
  mad.wide.u32 flag, block, 1, flag;
  mov.u32 one, 1;
  @hit st.global.u8 [flag], one;
  ret;
}
)";

struct Filter {
  explicit Filter(const driver::Instance& in) : instance(in) {}
  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;
  ~Filter() {
    if (flags != 0) DRIVER(cuMemFree_v2).in(instance)(flags);
    if (module != nullptr) DRIVER(cuModuleUnload).in(instance)(module);
  }

  /// Returns a byte for each piece.
  std::vector<char> run(Range values, const std::vector<Range>& mapped) {
    size_t pieces = 0;
    for (const Range each : mapped) pieces += each.size / filter_piece;
    CUfunction kernel = nullptr;
    DRIVER(cuModuleLoadData).in(instance).or_throw(&module, filter_code);
    DRIVER(cuModuleGetFunction).in(instance).or_throw(&kernel, module, "unstick_filter");
    DRIVER(cuMemAlloc_v2).in(instance).or_throw(&flags, pieces);
    DRIVER(cuMemsetD8_v2).in(instance).or_throw(flags, 0, pieces);
    CUdeviceptr own_flags = flags;
    for (Range each : mapped) {
      std::array<void*, 4> arguments{&each.start, &values.start, &values.size, &own_flags};
      DRIVER(cuLaunchKernel)
          .in(instance)
          .or_throw(kernel, each.size / filter_piece, 1, 1, threads, 1, 1, 0, nullptr, arguments.data(),
                    nullptr);
      own_flags += each.size / filter_piece;
    }
    std::vector<char> found(pieces);
    DRIVER(cuMemcpyDtoH_v2).in(instance).or_throw(found.data(), flags, pieces);
    return found;
  }

  const driver::Instance& instance;
  CUmodule module = nullptr;
  CUdeviceptr flags = 0;
};

}  // namespace

std::optional<std::vector<Range>> pieces_with_word_in(Range values, const std::vector<Range>& mapped,
                                                      const driver::Instance& instance) {
  std::vector<char> flags;
  try {
    flags = Filter(instance).run(values, mapped);
  } catch (const driver::Failure& failure) {
    if (driver::is_sticky(failure.code())) throw;
    return std::nullopt;
  }
  std::vector<Range> found;
  auto flag = flags.begin();
  for (const Range each : mapped) {
    for (uint64_t start = each.start; start < each.end(); start += filter_piece) {
      if (*flag++ != 0) found.push_back({start, filter_piece});
    }
  }
  return found;
}

}  // namespace unstick::recovery
