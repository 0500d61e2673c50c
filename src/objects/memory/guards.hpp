#pragma once

#include "objects/core/context.hpp"
#include "objects/memory/physical.hpp"

/// What surrounds each slab of `cuMemAlloc`'s memory and of variables: a guard page on each side, and then a
/// margin of unmapped addresses.
///
///     margin | guard | slab | guard | margin
///
/// A short overrun lands in the edge of a guard, which holds zeros, and is as harmless as in plain CUDA. A
/// long one breaks the pattern in the middle of the guard, and faults in the margin before it meets another
/// slab.
///
/// A guard is one page that many slabs map, so a broken pattern doesn't say which slab was overrun. A context
/// has two: one for slabs of a single page, which small buffers share, and one for all others. Whatever can
/// fail throws `driver::Failure`.
namespace unstick::objects::guards {

struct Pages {
  std::shared_ptr<Physical> of_small_slabs;
  std::shared_ptr<Physical> of_large_slabs;
};

/// Made on first use.
const Pages& of(Context& context);
void forget(const Context& context);

/// For the guard that is mapped at `guard`. A context of `instance` must be current, and have no other work.
bool is_broken(Range guard, const driver::Instance& instance);
void mend(Range guard, const driver::Instance& instance);

}  // namespace unstick::objects::guards
