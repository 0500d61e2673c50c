#pragma once

/// Gives the system the pages of the blocks that retired instances have left, hundreds of MiB for a
/// framework.
///
/// That is not done as each block is freed, since the next instance reuses them. But `malloc_trim` passes
/// over the free end of each thread's arena, which may be 64 MiB. So the last block in each 64 MiB of
/// addresses is kept until then, and the others are not at an end.
namespace unstick::driver::free_pages {

/// In place of `free`.
void free_block(void* block);

/// This can hold up the program's `malloc` for tens of milliseconds.
void give_back();

}  // namespace unstick::driver::free_pages
