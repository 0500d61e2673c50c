#include "objects/code/arguments.hpp"

#include <cstring>

#include "support/bytes.hpp"

namespace unstick::objects {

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
  const Layout& layout = function.kernel().parameters(function);
  const GivenArguments given(layout, parameters_, extra_);
  for (size_t i = 0; i < layout.size(); ++i) {
    const void* value = layout[i].size >= sizeof(uint64_t) ? given.at(i) : nullptr;
    if (value != nullptr && constants::may_be_among(value, layout[i].size)) scan(value, layout[i]);
  }
  if (!corrections_.empty()) repack(layout, given);
}

void Arguments::scan(const void* value, Kernel::Parameter parameter) {
  for (size_t offset = 0; offset + sizeof(uint64_t) <= parameter.size; offset += sizeof(uint64_t)) {
    const auto word = load_unaligned<uint64_t>(static_cast<const char*>(value) + offset);
    const uint64_t address = constants::resolve_written(word);
    if (address != word) corrections_.push_back({parameter.offset + offset, address});
  }
}

void Arguments::repack(const Layout& layout, const GivenArguments& given) {
  packed_.resize(layout.back().offset + layout.back().size);
  for (size_t i = 0; i < layout.size(); ++i) {
    pointers_.push_back(&packed_[layout[i].offset]);
    if (const void* value = given.at(i)) std::memcpy(pointers_.back(), value, layout[i].size);
  }
  for (const Correction& each : corrections_)
    std::memcpy(&packed_[each.offset], &each.address, sizeof each.address);
  parameters_ = pointers_.data();
  extra_ = nullptr;
}

}  // namespace unstick::objects
