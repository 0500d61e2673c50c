#pragma once

#include "objects/core/context.hpp"

/// Words of pinned memory, to which the GPU writes how far it has come. They can be read with no call to the
/// driver, even after a fault.
namespace unstick::objects::marker_words {

using Word = std::shared_ptr<std::atomic<uint32_t>>;

/// The GPU can write the word for as long as the context lasts. The context must be current. Throws
/// `driver::Failure`.
Word take(Context& context);

}  // namespace unstick::objects::marker_words
