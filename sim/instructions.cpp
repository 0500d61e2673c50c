#include "instructions.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <span>

namespace sim {
namespace {

void require_known(bool condition) { require(condition, CUDA_ERROR_NOT_SUPPORTED); }

template <class Value>
Value look_up_known(const std::map<std::string, Value>& table, const std::string& name) {
  require_known(table.contains(name));
  return table.at(name);
}

/// The text between an entry's braces, without its comments.
std::string body_of(std::string_view entry) {
  std::string text;
  for (const std::string& line : split(entry, "\n")) text += line.substr(0, line.find("//")) + ' ';
  const size_t open = text.find('{');
  const size_t close = text.find('}');
  require_known(open < close && close != std::string::npos && text.find('{', open + 1) > close);
  return text.substr(open + 1, close - open - 1);
}

class Decoder {
 public:
  explicit Decoder(const Function& function) : entry_(function.entry()) {
    code_.values.resize(fixed_slots);
    Slot next = tid_slot;
    for (const std::string name : {"%tid", "%ntid", "%ctaid", "%nctaid"}) {
      for (const char* axis : {".x", ".y", ".z"}) slots_[name + axis] = next++;
    }
    for (const auto& [name, address] : function.module->variables) slots_[name] = add_value(address);
  }

  Code decode() && {
    for (const std::string& statement : split(body_of(entry_.text), ";")) add(split(statement, " \t\r,"));
    code_.instructions.push_back({.opcode = Opcode::end});
    for (const auto& [at, label] : branches_) code_.instructions[at].index = look_up_known(labels_, label);
    require_known(!code_.reads_timer || !touches_memory_);
    return std::move(code_);
  }

 private:
  using Operands = std::span<const std::string>;

  Slot add_value(uint64_t value) {
    code_.values.push_back(value);
    return code_.values.size() - 1;
  }

  Slot slot_of(const std::string& operand) {
    if (operand[0] != '-' && std::isdigit(operand[0]) == 0) return look_up_known(slots_, operand);
    char* end = nullptr;
    const uint64_t value = std::strtoull(operand.c_str(), &end, 0);
    require_known(*end == '\0');
    return add_value(value);
  }

  /// `name`, or `name<count>` for several.
  void declare(const std::string& declared) {
    // Not zero, so that code which reads a register before it writes it goes wrong.
    constexpr uint64_t unwritten = 0xbad0'bad0'bad0'bad0;
    const std::vector<std::string> parts = split(declared, "<>");
    if (parts.size() == 1) slots_[declared] = add_value(unwritten);
    for (int i = 0; parts.size() == 2 && i < std::stoi(parts[1]); ++i)
      slots_[parts[0] + std::to_string(i)] = add_value(unwritten);
  }

  void add(Operands words) {
    for (; !words.empty() && words[0].ends_with(':'); words = words.subspan(1))
      labels_[words[0].substr(0, words[0].size() - 1)] = code_.instructions.size();
    if (words.empty()) return;
    if (words[0] == ".reg" && words.size() > 2) {
      for (const std::string& each : words.subspan(2)) declare(each);
      return;
    }
    Instruction made;
    if (words[0].starts_with('@') && words.size() > 1) {
      made.runs_if = !words[0].starts_with("@!");
      made.guard = slot_of(words[0].substr(made.runs_if ? 1 : 2));
      words = words.subspan(1);
    }
    made.opcode = read_name(words[0], made);
    read_operands(words.subspan(1), made);
    code_.instructions.push_back(made);
  }

  /// Takes the types and the comparison from a name such as `setp.lt.u64`. The rest says what it does.
  static Opcode read_name(const std::string& name, Instruction& made) {
    const std::map<std::string, unsigned> comparisons{{"eq", if_equal},   {"ne", if_less | if_greater},
                                                      {"lt", if_less},    {"le", if_less | if_equal},
                                                      {"gt", if_greater}, {"ge", if_greater | if_equal}};
    const std::map<std::string, Opcode> opcodes{{"mov", Opcode::move},
                                                {"cvt", Opcode::move},
                                                {"cvta.to", Opcode::move},
                                                {"add", Opcode::add},
                                                {"sub", Opcode::subtract},
                                                {"mul.lo", Opcode::multiply_add},
                                                {"mul.wide", Opcode::multiply_add},
                                                {"mad.lo", Opcode::multiply_add},
                                                {"mad.wide", Opcode::multiply_add},
                                                {"div", Opcode::divide},
                                                {"rem", Opcode::remainder},
                                                {"setp", Opcode::compare},
                                                {"selp", Opcode::select},
                                                {"ld.param", Opcode::load_parameter},
                                                {"ld", Opcode::load},
                                                {"ld.const", Opcode::load},
                                                {"st", Opcode::store},
                                                {"atom.add", Opcode::atomic_add},
                                                {"bra", Opcode::branch},
                                                {"nanosleep", Opcode::nothing},
                                                {"trap", Opcode::trap},
                                                {"ret", Opcode::end}};
    std::string rest;
    bool has_type = false;
    for (const std::string& part : split(name, ".")) {
      if (part.size() > 1 && part.find_first_of("usb") == 0 && std::isdigit(part[1]) != 0) {
        // A conversion gives its result's type first.
        made.bits = std::stoi(part.substr(1));
        made.is_signed = part[0] == 's';
        require_known(made.bits >= 8 && made.bits <= 64);
        if (!std::exchange(has_type, true)) made.result_bits = made.bits * (rest.ends_with(".wide") ? 2 : 1);
      } else if (comparisons.contains(part)) {
        made.outcomes = comparisons.at(part);
      } else if (part != "global" && part != "volatile" && part != "uni") {
        rest += (rest.empty() ? "" : ".") + part;
      }
    }
    return look_up_known(opcodes, rest);
  }

  /// `[base]` or `[base+offset]`.
  void read_address(const std::string& operand, Instruction& made) {
    const std::vector<std::string> parts = split(operand, "[+]");
    require_known(!parts.empty());
    if (parts.size() > 1) made.offset = std::strtoull(parts[1].c_str(), nullptr, 0);
    if (made.opcode != Opcode::load_parameter) {
      made.a = slot_of(parts[0]);
      touches_memory_ = true;
      return;
    }
    const auto& all = entry_.parameters;
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const Parameter& each) { return each.name == parts[0]; });
    require_known(found != all.end() && made.offset < found->size &&
                  made.bits / 8 <= found->size - made.offset);
    made.index = found - all.begin();
  }

  void read_operands(Operands operands, Instruction& made) {
    if (made.opcode == Opcode::branch) {
      require_known(operands.size() == 1);
      branches_[code_.instructions.size()] = operands[0];
      return;
    }
    const std::array places{&made.result, &made.a, &made.b, &made.c};
    size_t place = made.opcode == Opcode::store || made.opcode == Opcode::nothing ? 1 : 0;
    require_known(place + operands.size() <= places.size());
    for (const std::string& operand : operands) {
      if (operand.starts_with('[')) {
        read_address(operand, made);
      } else if (operand == "%globaltimer" && made.opcode == Opcode::move) {
        made.opcode = Opcode::read_timer;
        code_.reads_timer = true;
      } else {
        *places[place] = slot_of(operand);
      }
      ++place;
    }
  }

  const Entry& entry_;
  Code code_;
  std::map<std::string, Slot> slots_;
  std::map<std::string, size_t> labels_;
  std::map<size_t, std::string> branches_;
  bool touches_memory_ = false;
};

}  // namespace

const Code& code_of(const Function& function) {
  if (!function.code) function.code = std::make_shared<const Code>(Decoder(function).decode());
  return *function.code;
}

}  // namespace sim
