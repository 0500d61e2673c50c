#include "kernels.hpp"

#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "arrays.hpp"
#include "instructions.hpp"
#include "interpreter.hpp"
#include "operations.hpp"

namespace sim {
namespace {

template <class T = unsigned>
T& at(const Launch& launch, CUdeviceptr base, size_t index = 0) {
  return *reinterpret_cast<T*>(launch.reach(base + index * sizeof(T), sizeof(T), true));
}

template <class T = unsigned>
T loaded(const Launch& launch, CUdeviceptr base, size_t index = 0) {
  return *reinterpret_cast<T*>(launch.reach(base + index * sizeof(T), sizeof(T), false));
}

/// An element of the array that is the kernel's first argument.
unsigned& data(const Launch& launch, size_t index = 0) {
  return at(launch, launch.argument<CUdeviceptr>(0), index);
}

unsigned& variable(const Launch& launch, const std::string& name) {
  const auto& variables = launch.function->module->variables;
  return at(launch, variables.contains(name) ? variables.at(name) : 0);
}

unsigned value(const Launch& launch, size_t index) { return launch.argument<unsigned>(index); }

void poke(const Launch& launch) { data(launch) = value(launch, 1); }

void fill(const Launch& launch) {
  for (unsigned i = 0; i < value(launch, 1); ++i) data(launch, i) = value(launch, 2);
}

void add(const Launch& launch) {
  for (unsigned i = 0; i < value(launch, 1); ++i) data(launch, i) += value(launch, 2);
}

/// `out` or `in` may be null.
void sweep(const Launch& launch) {
  const auto out = launch.argument<CUdeviceptr>(0);
  const auto in = launch.argument<CUdeviceptr>(1);
  const auto stride = launch.argument<int64_t>(3);
  for (int64_t i = 0; i < launch.argument<int64_t>(2); ++i) {
    const unsigned word = in != 0 ? loaded(launch, in, i * launch.argument<int64_t>(4)) : 0;
    if (out != 0) at(launch, out, i * stride) = word + 1;
  }
}

void poke_both(const Launch& launch) {
  data(launch) = value(launch, 2);
  at(launch, launch.argument<CUdeviceptr>(1)) = value(launch, 2);
}

void poke_indirect(const Launch& launch) {
  at(launch, loaded<CUdeviceptr>(launch, launch.argument<CUdeviceptr>(0))) = value(launch, 1);
}

void copy_last(const Launch& launch) {
  data(launch) = loaded(launch, launch.argument<CUdeviceptr>(1) - sizeof(unsigned));
}

void derive(const Launch& launch) {
  data(launch) = loaded(launch, launch.argument<CUdeviceptr>(2)) + value(launch, 3);
  at(launch, launch.argument<CUdeviceptr>(1)) = data(launch);
}

/// The real driver calls this same function of the C library, which no compiler must replace.
[[gnu::format(printf, 1, 2)]] void print(const char* format, ...) {
  const volatile auto in_library = vfprintf;
  va_list values;
  va_start(values, format);
  in_library(stderr, format, values);
  va_end(values);
}

void print_assert(const char* function) {
  print("%s:%d: %s", "kernels.cu", 1, function);
  print(": block: [0,0,0], thread: [0,0,0");
  print("] Assertion `%s", "condition");
  print("` failed.\n");
}

void fail_assert(const char* function) {
  print_assert(function);
  throw Error{CUDA_ERROR_ASSERT};
}

void insist(const Launch& launch) {
  if (value(launch, 0) == 0) fail_assert("void insist(unsigned int)");
}

void insist_in_helper(const Launch& launch) {
  if (value(launch, 0) == 0) fail_assert("void <unnamed>::check(unsigned int)");
}

void insist_unheard(const Launch&) { print_assert("insist_unheard"); }

void give_up(const Launch&) { throw Error{CUDA_ERROR_LAUNCH_FAILED}; }

void read_settings(const Launch& launch) {
  data(launch, 0) = variable(launch, "scale");
  data(launch, 1) = variable(launch, "bias");
}

void count_launch(const Launch& launch) { data(launch) = ++variable(launch, "launches_counted"); }

unsigned& element(const Launch& launch, size_t argument, bool is_surface, unsigned x, unsigned y) {
  return texel(*launch.function->module->context, launch.argument<unsigned long long>(argument), is_surface,
               x, y);
}

void read_texture(const Launch& launch) {
  data(launch) = element(launch, 1, false, value(launch, 2), value(launch, 3));
}

void read_linear_texture(const Launch& launch) {
  data(launch) = element(launch, 1, false, value(launch, 2), 0);
}

void reveal_texel(const Launch& launch) {
  at(launch, element(launch, 0, false, 1, 2) * CUdeviceptr{4096}) = 1;
}

void write_surface(const Launch& launch) {
  element(launch, 0, true, value(launch, 1), value(launch, 2)) = value(launch, 3);
}

void choose(const Launch& launch) {
  running_conditions()[launch.argument<CUgraphConditionalHandle>(1)] = data(launch);
}

void count_down(const Launch& launch) {
  running_conditions()[launch.argument<CUgraphConditionalHandle>(1)] = --data(launch);
}

void nothing(const Launch&) {}

void note_finished(const Launch& launch) { std::atomic_ref(data(launch, 1)) = 1; }

struct Known {
  std::string_view name;
  HostKernel kernel;
  std::optional<size_t> spin_argument = {};  ///< The one that says for how many nanoseconds each wave spins.
  int registers = 16;
};

// The `poke_through` kernels pass their value through memory that nothing else can see.
constexpr std::array entries{
    Known{"_ZN8scenario4pokeEPjj", poke},
    Known{"fill", fill},
    Known{"add", add},
    Known{"poke_both", poke_both},
    Known{"poke_indirect", poke_indirect},
    Known{"copy_last", copy_last},
    Known{"derive", derive},
    Known{"choose", choose},
    Known{"count_down", count_down},
    Known{"insist", insist},
    Known{"insist_in_helper", insist_in_helper},
    Known{"insist_unheard", insist_unheard},
    Known{"give_up", give_up},
    Known{"read_settings", read_settings},
    Known{"count_launch", count_launch},
    Known{"read_texture", read_texture},
    Known{"read_linear_texture", read_linear_texture},
    Known{"reveal_texel", reveal_texel},
    Known{"write_surface", write_surface},
    Known{"poke_through_heap", poke},
    Known{"poke_through_shared", poke},
    Known{"spin", nothing, 0},
    Known{"spin_in_view", note_finished, 1},
    Known{.name = "poke_through_registers", .kernel = poke, .registers = 128},
    Known{"_ZN8scenario5sweepEPVjPVKjxxx", sweep},
    Known{"poke_through_tile", poke},
    Known{"poke_through_stack", poke},
    Known{"poke_within_bounds", poke},
    Known{"sign_journal", interpret_first_threads, 1},
};

Known known(std::string_view entry) {
  for (const Known& each : entries) {
    if (each.name == entry) return each;
  }
  return {entry, interpret};
}

}  // namespace

char* Launch::reach(CUdeviceptr address, size_t size, bool is_write) const {
  require(address % size == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
  if (kernel_can_reach(*function->module->context, address, size, is_write))
    return storage_at(address).data();
  board::record_fault(client_number(), address, is_write);
  throw Error{CUDA_ERROR_ILLEGAL_ADDRESS};
}

HostKernel host_kernel(const Function& function) {
  const HostKernel kernel = known(function.name).kernel;
  if (kernel == interpret || kernel == interpret_first_threads) code_of(function);
  return kernel;
}

int registers_of(std::string_view name, const Entry& entry) {
  return std::min(known(name).registers, entry.most_registers);
}

std::chrono::nanoseconds duration_of(const Launch& launch) {
  const Known kernel = known(launch.function->name);
  const auto waves = static_cast<int64_t>(launch.waves);
  if (kernel.spin_argument)
    return std::chrono::nanoseconds(launch.argument<int64_t>(*kernel.spin_argument)) * waves;
  return kernel.kernel == interpret ? time_watched(launch) * waves : std::chrono::nanoseconds();
}

}  // namespace sim
