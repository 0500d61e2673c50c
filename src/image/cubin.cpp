#include "image/cubin.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "image/tokenizer.hpp"
#include "support/bytes.hpp"

namespace unstick::ptx {
namespace {

using Symbols = std::vector<Elf::Symbol>;

constexpr unsigned cuda_object = 13;    // The symbol type of a variable in relocatable code.
constexpr unsigned managed_flag = 4;    // In st_other,
constexpr unsigned kernel_flag = 0x10;  // as is this.
constexpr unsigned call_graph = SHT_LOPROC + 1;
constexpr size_t largest_section = size_t{1} << 44;

bool is_variable(const Elf::Symbol& symbol) {
  return symbol.type() == STT_OBJECT || symbol.type() == cuda_object;
}

const Elf::Symbol& symbol_at(const Symbols& symbols, size_t index) {
  if (index >= symbols.size()) throw Malformed("it names a symbol that it lacks");
  return symbols[index];
}

/// Whether a relocation makes a value of the whole address, or of its low half, and is not a call's target.
bool loads_address(const Elf64_Rela& relocation) {
  constexpr std::array<unsigned, 3> types{0x02, 0x04, 0x38};
  return std::find(types.begin(), types.end(), ELF64_R_TYPE(relocation.r_info)) != types.end();
}

void add_words(std::set<size_t>& words, size_t offset, size_t section_size) {
  constexpr size_t word = sizeof(uint64_t);
  if (offset >= section_size) throw Malformed("a relocation lies outside its section");
  // An address in a packed structure is filled in a byte at a time, or lies across two words.
  for (const size_t byte : {offset, std::min(offset + word, section_size) - 1})
    words.insert(byte / word * word);
}

void read_relocations(const Elf& elf, const Symbols& symbols, size_t bank, CubinState& state) {
  for (size_t index = 1; index < elf.sections().size(); ++index) {
    const size_t patched = elf.section(index).sh_info;
    const unsigned type = elf.section(index).sh_type;
    if ((type != SHT_RELA && type != SHT_REL) || (elf.section(patched).sh_flags & SHF_ALLOC) == 0) continue;
    // This bank holds the targets of a function's own jumps.
    if (patched == 0 || elf.name(patched).starts_with(".nv.constant2")) continue;
    for (const Elf64_Rela& each : elf.relocations(index)) {
      const Elf::Symbol& target = symbol_at(symbols, ELF64_R_SYM(each.r_info));
      if (state.block.offset_of(target)) continue;
      if (target.section != 0 &&
          (target.section == state.block.initialised || target.section == state.block.zeroed))
        throw Malformed("it refers to its variables by their section");
      if (patched == state.block.initialised || patched == bank) {
        add_words(patched == bank ? state.loaded_in_bank : state.loaded_in_block, each.r_offset,
                  elf.section(patched).sh_size);
      } else if (target.type() == STT_FUNC && target.section != 0 && target.section != patched &&
                 (target.entry.st_other & kernel_flag) == 0 && loads_address(each)) {
        state.taken_function = target.name;
      }
    }
  }
}

/// The call graph is a list of pairs, in parts that each begin with a negative marker.
Users users_of(const Elf& elf, const Symbols& symbols, bool (*is_callee)(std::string_view)) {
  constexpr int32_t calls = -1;
  constexpr int32_t taken_addresses = -2;
  std::vector<size_t> pending;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i].section == 0 && is_callee(symbols[i].name)) pending.push_back(i);
  }
  Users users;
  if (pending.empty()) return users;
  const size_t graph = elf.find(call_graph);
  std::multimap<size_t, size_t> callers;
  std::set<size_t> taken;
  const std::string_view pairs = graph != 0 ? elf.contents(graph) : std::string_view();
  int32_t part = 0;
  for (size_t offset = 0; offset < pairs.size(); offset += 2 * sizeof part) {
    const auto [first, second] = read_at<std::array<int32_t, 2>>(pairs, offset);
    if (first == 0 && second < 0) {
      part = second;
    } else if (part == calls) {
      callers.emplace(second, first);
    } else if (part == taken_addresses) {
      taken.insert(first);
    }
  }
  users.may_be_any = graph == 0;
  for (std::set<size_t> reached; !pending.empty();) {
    const size_t user = pending.back();
    pending.pop_back();
    if (!reached.insert(user).second) continue;
    users.names.emplace(symbol_at(symbols, user).name);
    users.may_be_any |= taken.contains(user);
    for (auto [each, end] = callers.equal_range(user); each != end; ++each) pending.push_back(each->second);
  }
  return users;
}

}  // namespace

Block::Block(const Elf& elf)
    : initialised(elf.find(".nv.global.init")),
      initialised_twin(elf.find(".nv.merc.nv.global.init")),
      zeroed(elf.find(".nv.global")) {
  for (const size_t index : {initialised, zeroed}) {
    if (index == 0) continue;
    const Elf64_Shdr& section = elf.section(index);
    if (std::max(section.sh_size, section.sh_addralign) > largest_section)
      throw Malformed("a section is too large");
    alignment = std::max<size_t>(alignment, section.sh_addralign);
  }
  initialised_size = initialised != 0 ? elf.section(initialised).sh_size : 0;
  zeroed_start_ = round_up(initialised_size, alignment);
  size = round_up(zeroed_start_ + (zeroed != 0 ? elf.section(zeroed).sh_size : 0), sizeof(uint64_t));
}

std::optional<size_t> Block::offset_of(const Elf::Symbol& symbol) const {
  const bool has_value = symbol.section == initialised || symbol.section == initialised_twin;
  if (!is_variable(symbol) || symbol.section == 0 || (!has_value && symbol.section != zeroed))
    return std::nullopt;
  const size_t room = has_value ? initialised_size : size - zeroed_start_;
  if (symbol.entry.st_value > room || symbol.entry.st_size > room - symbol.entry.st_value)
    throw Malformed("a variable lies outside its section");
  return (has_value ? 0 : zeroed_start_) + symbol.entry.st_value;
}

CubinState read_state(std::string_view cubin) {
  const Elf elf(cubin);
  const size_t table = elf.find(SHT_SYMTAB);
  if (table == 0) throw Malformed("it has no symbol table");
  const Symbols symbols = elf.symbols(table);
  const size_t bank = elf.find(".nv.constant3");

  CubinState state;
  state.block = Block(elf);
  for (const Elf::Symbol& each : symbols) {
    if (!is_variable(each)) continue;
    if (const std::optional<size_t> offset = state.block.offset_of(each)) {
      state.globals.push_back({std::string(each.name), *offset, each.entry.st_size});
      if ((each.entry.st_other & managed_flag) != 0) state.managed = each.name;
    } else if (bank != 0 && each.section == bank) {
      state.constants.push_back({std::string(each.name), each.entry.st_value, each.entry.st_size});
    } else if (each.entry.st_shndx == SHN_COMMON) {
      throw Malformed("it has a common variable that has not been linked");
    }
  }
  read_relocations(elf, symbols, bank, state);
  state.heap_users = users_of(elf, symbols, is_heap_call);
  return state;
}

Users users_of(std::string_view cubin, bool (*is_callee)(std::string_view)) {
  const Elf elf(cubin);
  return users_of(elf, elf.symbols(elf.find(SHT_SYMTAB)), is_callee);
}

bool may_keep_state(std::string_view text) {
  Tokenizer tokens(text.substr(0, text.find('\0')));
  std::string_view previous;
  for (std::string_view token = tokens.next(); !token.empty(); previous = token, token = tokens.next()) {
    // After `.ptr` a state space only says what a parameter points to.
    if ((is_one_of(stem(token), {".global", ".const"}) && previous != ".ptr") || is_heap_call(token))
      return true;
  }
  return false;
}

}  // namespace unstick::ptx
