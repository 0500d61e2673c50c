#include "interpreter.hpp"

#include <algorithm>

#include "instructions.hpp"

namespace sim {
namespace {

/// A thread that takes more has hung, and would hang the whole driver.
constexpr size_t most_steps = 10'000'000;

uint64_t extended(uint64_t value, unsigned bits, bool is_signed) {
  const unsigned spare = 64 - bits;
  return is_signed ? static_cast<int64_t>(value << spare) >> spare : value << spare >> spare;
}

uint64_t divided(uint64_t a, uint64_t b, bool is_signed) {
  // PTX leaves the result unspecified, and the host would trap.
  if (b == 0) return ~uint64_t{0};
  if (is_signed && b == ~uint64_t{0}) return -a;
  return is_signed ? static_cast<int64_t>(a) / static_cast<int64_t>(b) : a / b;
}

Outcomes compared(uint64_t a, uint64_t b, bool is_signed) {
  if (a == b) return if_equal;
  return (is_signed ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b) ? if_less : if_greater;
}

class Interpreter {
 public:
  explicit Interpreter(const Launch& launch)
      : launch_(launch), code_(code_of(*launch.function)), values_(code_.values) {}

  void run_grid(uint64_t threads_of_each_block) {
    for (uint64_t block = 0; block < volume(launch_.grid); ++block) {
      for (uint64_t thread = 0; thread < threads_of_each_block; ++thread) run_thread(block, thread);
    }
  }

  /// Returns the thread's last reading of the timer.
  uint64_t run_thread(uint64_t block, uint64_t thread) {
    values_ = code_.values;
    set_place(ctaid_slot, nctaid_slot, block, launch_.grid);
    set_place(tid_slot, ntid_slot, thread, launch_.block);
    uint64_t* const values = values_.data();
    const Instruction* const first = code_.instructions.data();
    const Instruction* next = first;
    for (size_t steps = 0; steps < most_steps; ++steps) {
      const Instruction& now = *next++;
      if ((values[now.guard] != 0) != now.runs_if) continue;
      if (now.opcode == Opcode::end) return values[timer_slot];
      if (now.opcode == Opcode::branch) {
        next = first + now.index;
      } else if (const uint64_t result = execute(now, values); now.result != zero_slot) {
        values[now.result] = extended(result, now.result_bits, now.is_signed && now.opcode != Opcode::move);
      }
    }
    throw Error{CUDA_ERROR_LAUNCH_TIMEOUT};
  }

 private:
  void set_place(Slot index, Slot size, uint64_t number, const Shape& shape) {
    for (const unsigned length : shape) {
      values_[index++] = number % length;
      values_[size++] = length;
      number /= length;
    }
  }

  uint64_t execute(const Instruction& it, uint64_t* values) const {
    const uint64_t a = extended(values[it.a], it.bits, it.is_signed);
    const uint64_t b = extended(values[it.b], it.bits, it.is_signed);
    switch (it.opcode) {
      case Opcode::move:
        return a;
      case Opcode::add:
        return a + b;
      case Opcode::subtract:
        return a - b;
      case Opcode::multiply_add:
        return a * b + values[it.c];
      case Opcode::divide:
        return divided(a, b, it.is_signed);
      case Opcode::remainder:
        return a - divided(a, b, it.is_signed) * b;
      case Opcode::compare:
        return (compared(a, b, it.is_signed) & it.outcomes) != 0 ? 1 : 0;
      case Opcode::select:
        return values[it.c] != 0 ? a : b;
      case Opcode::read_timer:
        // Ever faster, so that a loop which waits for seconds takes few steps and overshoots by under 1%.
        return values[timer_slot] += std::max<uint64_t>(1000, values[timer_slot] / 128);
      case Opcode::load_parameter:
        return word_at(launch_.arguments[it.index].data() + it.offset, it.bits);
      case Opcode::load:
      case Opcode::store:
      case Opcode::atomic_add:
        return access(it, values[it.a] + it.offset, b);
      case Opcode::trap:
        throw Error{CUDA_ERROR_LAUNCH_FAILED};
      default:
        return 0;
    }
  }

  static uint64_t word_at(const char* bytes, unsigned bits) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, bits / 8);
    return word;
  }

  /// Returns what was there, unless it is a store.
  uint64_t access(const Instruction& it, CUdeviceptr address, uint64_t operand) const {
    char* bytes = launch_.reach(address, it.bits / 8, it.opcode != Opcode::load);
    const uint64_t old = it.opcode == Opcode::store ? 0 : word_at(bytes, it.bits);
    const uint64_t sum = old + operand;
    if (it.opcode != Opcode::load) std::memcpy(bytes, &sum, it.bits / 8);
    return old;
  }

  const Launch& launch_;
  const Code& code_;
  std::vector<uint64_t> values_;
};

}  // namespace

void interpret(const Launch& launch) { Interpreter(launch).run_grid(volume(launch.block)); }

void interpret_first_threads(const Launch& launch) { Interpreter(launch).run_grid(1); }

std::chrono::nanoseconds time_watched(const Launch& launch) {
  if (!code_of(*launch.function).reads_timer) return {};
  return std::chrono::nanoseconds(Interpreter(launch).run_thread(0, 0));
}

}  // namespace sim
