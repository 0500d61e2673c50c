#include "driver/instance.hpp"

#include <elf.h>

#include "driver/assert_messages.hpp"
#include "driver/fault_record.hpp"

namespace unstick::driver {

Instance::Instance(library::Copy loaded) : copy(std::move(loaded)), base_(library::base_of(copy.handle)) {
  for (const library::Segment& each : library::segments_of(copy.handle)) {
    if ((each.flags & PF_X) != 0) code_ = {each.start, each.size};
  }
  fault_record::watch(copy.handle, code_);
  assert_messages::watch(copy.handle, code_);
}

void make_current(Instance& instance) {
  detail::current = &instance;
  ++detail::generation;
}

}  // namespace unstick::driver
