#include "state/arguments.hpp"

#include <cstring>

#include "support/bytes.hpp"

namespace unstick::state {

std::string_view packed_in(void* const* extra) {
  const char* start = nullptr;
  size_t size = 0;
  for (; extra != nullptr && *extra != nullptr; extra += 2) {
    const uint64_t key = address_of(extra[0]);
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) {
      start = static_cast<const char*>(extra[1]);
    } else if (key == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT && extra[1] != nullptr) {
      size = *static_cast<const size_t*>(extra[1]);
    } else {
      return {};
    }
  }
  return start != nullptr ? std::string_view(start, size) : std::string_view();
}

void Arguments::examine(Function& function) {
  void** const parameters = parameters_;
  const Layout& layout = function.kernel().parameters(function);
  const std::string_view packed = parameters == nullptr ? packed_in(extra_) : std::string_view();
  const auto value_of = [&](size_t i) -> const void* {
    if (parameters != nullptr) return parameters[i];
    return layout[i].offset + layout[i].size <= packed.size() ? packed.data() + layout[i].offset : nullptr;
  };
  for (size_t i = 0; i < layout.size(); ++i) {
    const void* value = layout[i].size >= sizeof(uint64_t) ? value_of(i) : nullptr;
    if (value != nullptr && constants::may_be_among(value, layout[i].size)) scan(value, layout[i]);
  }
  if (!corrections_.empty()) repack(layout, value_of);
}

void Arguments::scan(const void* value, Kernel::Parameter parameter) {
  for (size_t offset = 0; offset + sizeof(uint64_t) <= parameter.size; offset += sizeof(uint64_t)) {
    const auto word = load_unaligned<uint64_t>(static_cast<const char*>(value) + offset);
    const uint64_t address = constants::resolve_written(word);
    if (address != word) corrections_.push_back({parameter.offset + offset, address});
  }
}

void Arguments::repack(const Layout& layout, FunctionRef<const void*(size_t)> value_of) {
  packed_.resize(layout.back().offset + layout.back().size);
  for (size_t i = 0; i < layout.size(); ++i) {
    pointers_.push_back(&packed_[layout[i].offset]);
    if (const void* value = value_of(i)) std::memcpy(pointers_.back(), value, layout[i].size);
  }
  for (const Correction& each : corrections_)
    std::memcpy(&packed_[each.offset], &each.address, sizeof each.address);
  parameters_ = pointers_.data();
  extra_ = nullptr;
}

}  // namespace unstick::state
