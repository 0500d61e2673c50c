#include "diagnose/result_use.hpp"

#include <capstone/capstone.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "driver/api.hpp"
#include "driver/static_runtime.hpp"

// Only the program's code is decoded. A call into NVIDIA's is known by its name or its place, and stepped
// over.
namespace unstick::diagnose {
namespace {

using lost_work::Heed;

constexpr size_t most_steps = 4000;
constexpr size_t most_depth = 2;

enum Register { rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx, r12, r13, r14, r15, rbp, rsp, other };
constexpr unsigned bit(Register which) { return which != other ? 1U << which : 0; }
constexpr unsigned arguments = bit(rcx) | bit(rdx) | bit(rsi) | bit(rdi) | bit(r8) | bit(r9);
constexpr unsigned clobbered = arguments | bit(rax) | bit(r10) | bit(r11);

Register register_of(unsigned part) {
  // clang-format off
  static constexpr std::array<std::array<x86_reg, 4>, other> parts{{
      {X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL},     {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL},
      {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL},     {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
      {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL},    {X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B},
      {X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B},    {X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B},
      {X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B}, {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL},
      {X86_REG_R12, X86_REG_R12D, X86_REG_R12W, X86_REG_R12B}, {X86_REG_R13, X86_REG_R13D, X86_REG_R13W, X86_REG_R13B},
      {X86_REG_R14, X86_REG_R14D, X86_REG_R14W, X86_REG_R14B}, {X86_REG_R15, X86_REG_R15D, X86_REG_R15W, X86_REG_R15B},
      {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL},    {X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL}}};
  // clang-format on
  const auto has_it = [&](const auto& each) {
    return std::find(each.begin(), each.end(), part) != each.end();
  };
  return static_cast<Register>(std::find_if(parts.begin(), parts.end(), has_it) - parts.begin());
}

class Decoder {
 public:
  explicit Decoder(const driver::LoadedCode& code) : code_(code) {
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle_) != CS_ERR_OK) throw std::bad_alloc();
    cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { cs_close(&handle_); }

  struct Instruction {
    unsigned id;
    uint64_t next;
    std::vector<cs_x86_op> operands;
    bool is_jump;
    unsigned reads = 0;
    unsigned writes = 0;
  };

  std::optional<Instruction> at(uint64_t address) const {
    const driver::LoadedObject* object = code_.at(address);
    cs_insn* found = nullptr;
    if (object == nullptr || cs_disasm(handle_, as_pointer<const uint8_t*>(address),
                                       object->code.end() - address, address, 1, &found) != 1)
      return std::nullopt;
    const cs_x86& detail = found->detail->x86;
    Instruction made{found->id,
                     address + found->size,
                     {detail.operands, detail.operands + detail.op_count},
                     cs_insn_group(handle_, found, X86_GRP_JUMP)};
    std::array<cs_regs, 2> accessed{};
    std::array<uint8_t, 2> counts{};
    cs_regs_access(handle_, found, accessed[0], counts.data(), accessed[1], &counts[1]);
    for (const uint16_t each : std::span(accessed[0], counts[0])) made.reads |= bit(register_of(each));
    for (const uint16_t each : std::span(accessed[1], counts[1])) made.writes |= bit(register_of(each));
    cs_free(found, 1);
    return made;
  }

 private:
  const driver::LoadedCode& code_;
  csh handle_ = 0;
};

using Instruction = Decoder::Instruction;
using FrameSlot = std::pair<Register, int64_t>;  ///< A place in the frame, by its base register.

/// One way through the code, and where the result is on it.
struct Path {
  uint64_t at;
  size_t frame = 0;
  std::vector<uint64_t> entered = {};  ///< Where the calls that the path has followed return to.
  unsigned registers = bit(rax);
  std::set<FrameSlot> slots = {};
  bool is_last_error = false;  ///< The value held came from `cudaGetLastError`,
  bool is_unsure = false;      ///< or from a function of the runtime that has no name.
  bool has_taken = false;      ///< The path has called `cudaGetLastError`, so another call finds nothing.
  bool has_called = false;     ///< While the path held the result.
  bool has_argument = false;   ///< The path has set an argument since its last call.

  bool holds() const { return registers != 0 || !slots.empty(); }
  auto key() const { return std::tuple(at, frame, entered, registers, slots, is_last_error); }
};

std::optional<FrameSlot> slot_of(const cs_x86_op& operand) {
  if (operand.type != X86_OP_MEM || operand.mem.index != X86_REG_INVALID) return std::nullopt;
  const Register base = register_of(operand.mem.base);
  return base == rbp || base == rsp ? std::optional(FrameSlot{base, operand.mem.disp}) : std::nullopt;
}

/// The slots that lie in the `size` bytes at an operand.
auto slots_in(const Path& path, const cs_x86_op& operand, int64_t size) {
  const std::optional<FrameSlot> first = slot_of(operand);
  if (!first) return std::pair(path.slots.end(), path.slots.end());
  return std::pair(path.slots.lower_bound(*first),
                   path.slots.lower_bound({first->first, first->second + size}));
}

bool holds(const Path& path, const cs_x86_op& operand, int64_t size) {
  if (operand.type == X86_OP_REG) return (path.registers & bit(register_of(operand.reg))) != 0;
  const auto [first, last] = slots_in(path, operand, size);
  return first != last;
}

/// False if the result goes where it can't be followed.
bool assign(Path& path, const cs_x86_op& to, bool is_result) {
  if (const unsigned mask = to.type == X86_OP_REG ? bit(register_of(to.reg)) : 0; mask != 0) {
    path.registers = is_result ? path.registers | mask : path.registers & ~mask;
    return true;
  }
  const auto [first, last] = slots_in(path, to, to.size);
  path.slots.erase(first, last);
  const std::optional<FrameSlot> slot = slot_of(to);
  if (slot && is_result) path.slots.insert(*slot);
  return slot || !is_result;
}

void move_stack(Path& path, int64_t by) {
  std::set<FrameSlot> moved;
  for (const auto& [base, offset] : path.slots) moved.insert({base, base == rsp ? offset - by : offset});
  path.slots = std::move(moved);
}

class Search {
 public:
  Search(const driver::LoadedCode& code, std::span<const uintptr_t> returns, bool is_of_runtime)
      : code_(code), decoder_(code), returns_(returns), is_of_runtime_(is_of_runtime) {}

  Heed run() {
    for (paths_ = {{returns_.front()}}; !paths_.empty();) {
      Path path = std::move(paths_.back());
      paths_.pop_back();
      while (visited_.insert(path.key()).second && step(path)) {
      }
    }
    if (is_used_) return dies_at_once_ ? Heed::doubtful : Heed::checked;
    if (is_missed_ || !reaches_last_error_) return may_be_read_ ? Heed::doubtful : Heed::unchecked;
    return is_unsure_ ? Heed::doubtful : Heed::checked;
  }

 private:
  /// These end a path, and so return false.
  bool use(const Path& path) {
    (path.is_last_error ? reaches_last_error_ : is_used_) = true;
    is_unsure_ |= path.is_unsure;
    return false;
  }
  bool miss(const Path& path) {
    is_missed_ = true;
    dies_at_once_ |= !path.has_called && !path.is_last_error;
    return false;
  }
  bool give_up(const Path& path) { return path.holds() ? use(path) : miss(path); }

  bool step(Path& path) {
    if (!path.holds() && !is_of_runtime_) return miss(path);
    const std::optional<Instruction> instruction = decoder_.at(path.at);
    if (!instruction || visited_.size() > most_steps) return give_up(path);
    path.at = instruction->next;
    path.has_argument |= (instruction->writes & bit(rdi)) != 0;
    switch (instruction->id) {
      case X86_INS_CALL:
        return call(path, *instruction, false);
      case X86_INS_RET:
        return leave(path);
      case X86_INS_JMP:
        return call(path, *instruction, true);
      case X86_INS_UD2:
      case X86_INS_INT3:
      case X86_INS_HLT:
        return false;
      case X86_INS_NOP:
        return true;
      default:
        if (!instruction->is_jump) return compute(path, *instruction);
        paths_.push_back(path);
        paths_.back().at = instruction->operands[0].imm;
        return true;
    }
  }

  /// An optimised function may keep any pointer in rbp.
  bool has_frame_pointer(uint64_t within) const {
    constexpr int longest_prologue = 8;
    uint64_t at = address_of(_Unwind_FindEnclosingFunction(as_pointer(within)));
    for (int i = 0; i < longest_prologue; ++i) {
      constexpr std::string_view sets_frame = "\x48\x89\xe5";  // mov rbp, rsp
      at = past_landing_pad(at);
      const std::optional<Instruction> each = decoder_.at(at);
      if (!each || each->is_jump) return false;
      if (begins_with(at, sets_frame)) return true;
      at = each->next;
    }
    return false;
  }

  bool begins_with(uint64_t address, std::string_view bytes) const {
    return code_.at(address) != nullptr && code_.at(address + bytes.size() - 1) != nullptr &&
           std::string_view(as_pointer<const char*>(address), bytes.size()) == bytes;
  }

  uint64_t past_landing_pad(uint64_t address) const {
    constexpr std::string_view endbr64 = "\xf3\x0f\x1e\xfa";
    return begins_with(address, endbr64) ? address + endbr64.size() : address;
  }

  bool stores_through_pointer(const Path& path, const Instruction& move) const {
    const std::optional<FrameSlot> slot = slot_of(move.operands[0]);
    return slot && slot->first == rbp && holds(path, move.operands[1], 1) && !has_frame_pointer(path.at);
  }

  bool compute(Path& path, const Instruction& instruction) {
    const auto& operands = instruction.operands;
    const unsigned id = instruction.id;
    const bool has_two = operands.size() == 2;
    const bool is_move = id == X86_INS_MOV || id == X86_INS_MOVSXD || id == X86_INS_MOVZX;
    if (is_move && has_two && stores_through_pointer(path, instruction)) return use(path);
    if (is_move && has_two)
      return assign(path, operands[0], holds(path, operands[1], operands[1].size)) || use(path);
    if (id >= X86_INS_CMOVA && id <= X86_INS_CMOVS && has_two) {
      paths_.push_back(path);
      return assign(path, operands[0], holds(path, operands[1], operands[1].size)) || use(path);
    }
    const bool is_zeroing = (id == X86_INS_XOR || id == X86_INS_SUB) && operands[0].type == X86_OP_REG &&
                            operands[1].type == X86_OP_REG && operands[0].reg == operands[1].reg;
    if (is_zeroing) return assign(path, operands[0], false);

    // The slot may be a member of something whose address is taken.
    constexpr int64_t largest_object = 64;
    const auto is_read = [&](const cs_x86_op& each) {
      return each.type == X86_OP_MEM && holds(path, each, id == X86_INS_LEA ? largest_object : each.size);
    };
    if ((instruction.reads & path.registers) != 0 || std::any_of(operands.begin(), operands.end(), is_read))
      return use(path);
    path.registers &= ~instruction.writes;
    if (id == X86_INS_PUSH || id == X86_INS_POP) move_stack(path, id == X86_INS_POP ? 8 : -8);
    if ((id == X86_INS_ADD || id == X86_INS_SUB) && operands[0].type == X86_OP_REG &&
        operands[0].reg == X86_REG_RSP && operands[1].type == X86_OP_IMM)
      move_stack(path, id == X86_INS_ADD ? operands[1].imm : -operands[1].imm);
    return true;
  }

  bool leave(Path& path) {
    path.registers &= bit(rax) | bit(rdx);
    path.slots.clear();
    if (!path.entered.empty()) {
      path.at = path.entered.back();
      path.entered.pop_back();
      return true;
    }
    if (++path.frame == returns_.size()) return give_up(path);
    path.at = returns_[path.frame];
    // The C library gets what `main` or a thread returns, and calls the exit handlers.
    const driver::LoadedObject* object = code_.at(path.at);
    return (object != nullptr && !object->file_name().starts_with("libc.so")) || give_up(path);
  }

  struct Callee {
    std::string_view name = {};
    uint64_t start = 0;  ///< 0 unless the callee is in the caller's own file.
    bool is_runtime = false;
  };

  std::optional<Callee> imported_by(const Instruction& instruction) const {
    const cs_x86_op& target = instruction.operands[0];
    const driver::LoadedObject* object = code_.at(instruction.next - 1);
    if (object == nullptr || target.type != X86_OP_MEM || target.mem.base != X86_REG_RIP) return std::nullopt;
    return Callee{object->import_at(instruction.next + target.mem.disp)};
  }

  std::optional<Callee> callee_of(const Instruction& instruction, bool is_jump) const {
    if (instruction.operands[0].type != X86_OP_IMM) return imported_by(instruction);
    const uint64_t start = instruction.operands[0].imm;
    const driver::LoadedObject* object = code_.at(start);
    if (object == nullptr) return std::nullopt;
    if (driver::static_runtime::may_hold(*object, start)) return Callee{object->function_at(start), 0, true};
    const std::optional<Instruction> first = decoder_.at(past_landing_pad(start));
    if (first && first->id == X86_INS_JMP && first->operands[0].type == X86_OP_MEM)
      return imported_by(*first);
    return Callee{is_jump ? "" : object->function_at(start), start};
  }

  static bool never_returns(std::string_view name) {
    constexpr std::array<std::string_view, 8> names{
        "abort",       "exit",          "_exit",          "__assert_fail",
        "__cxa_throw", "__cxa_rethrow", "_Unwind_Resume", "__stack_chk_fail"};
    return std::find(names.begin(), names.end(), name) != names.end() ||
           name.find("__throw_") != std::string_view::npos;
  }

  static bool is_of_cuda(std::string_view name) {
    return name.starts_with("__cuda") ||
           (name.starts_with("cu") && name.find_first_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ") <= 8);
  }

  bool call(Path& path, const Instruction& instruction, bool is_jump) {
    const std::optional<Callee> found = callee_of(instruction, is_jump);
    if (is_jump && !found) return give_up(path);
    const Callee callee = found.value_or(Callee());
    if (is_jump && callee.start != 0) return path.at = callee.start, true;
    if ((path.registers & arguments) != 0) return use(path);
    if (never_returns(callee.name)) return false;

    path.registers &= ~clobbered;
    path.has_called |= path.holds();
    // The slot may be in an object whose address was taken earlier.
    const bool may_read_slots = !path.slots.empty() && !path.is_last_error && !callee.is_runtime &&
                                !is_of_cuda(callee.name) &&
                                (callee.start != 0 || callee.name.empty() || callee.name.starts_with("_Z"));
    // Only optimised code finds slots by rsp, and it stores no value that nothing will read.
    if (may_read_slots && path.slots.rbegin()->first == rsp) return use(path);
    may_be_read_ |= may_read_slots;
    const bool has_argument = std::exchange(path.has_argument, false);
    const bool is_nameless = callee.is_runtime && callee.name.empty() && !has_argument;
    if (callee.name == "cudaGetLastError" || callee.name == "cudaPeekAtLastError" || is_nameless) {
      if (is_of_runtime_) {
        path.is_last_error |= !path.holds();
        path.is_unsure |= is_nameless;
        path.registers |= bit(rax);
        if (path.is_last_error && callee.name == "cudaGetLastError" && std::exchange(path.has_taken, true))
          return miss(path);
      }
    } else if (!path.holds() && (callee.is_runtime || is_of_cuda(callee.name))) {
      return miss(path);
    } else if (!path.holds() && callee.start != 0 && path.entered.size() < most_depth &&
               visited_.size() < most_steps / 2) {
      path.entered.push_back(std::exchange(path.at, callee.start));
      return true;
    }
    return !is_jump || leave(path);
  }

  const driver::LoadedCode& code_;
  const Decoder decoder_;
  const std::span<const uintptr_t> returns_;
  const bool is_of_runtime_;

  std::vector<Path> paths_;
  std::set<decltype(Path{0}.key())> visited_;
  bool is_used_ = false;
  bool reaches_last_error_ = false;
  bool is_missed_ = false;
  bool dies_at_once_ = false;
  bool may_be_read_ = false;
  bool is_unsure_ = false;
};

}  // namespace

Heed heed_of_result(const driver::LoadedCode& code, std::span<const uintptr_t> returns, bool is_of_runtime) {
  return returns.empty() ? Heed::checked : Search(code, returns, is_of_runtime).run();
}

}  // namespace unstick::diagnose
