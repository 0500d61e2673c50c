#include <fcntl.h>
#include <unistd.h>
#include <cstdio>
#include "support/mutex.hpp"
namespace unstick {
static thread_local unsigned __int128 held;
static thread_local short counts[128];
static thread_local unsigned __int128 seen[128];
void check_lock_order(LockKind kind) {
  int k = (int)kind;
  auto n = held & ~seen[k];
  if (!n) return;
  seen[k] |= n;
  int fd = open("/tmp/edges", O_WRONLY | O_APPEND | O_CREAT, 0644);
  for (int i = 0; i < 128; i++)
    if (n >> i & 1) {
      char b[32];
      if (write(fd, b, snprintf(b, 32, "%d %d\n", i, k))) {
      }
    }
  close(fd);
}
void count_lock(LockKind kind, int c) {
  int k = (int)kind;
  if ((counts[k] += c) > 0)
    held |= (unsigned __int128)1 << k;
  else
    held &= ~((unsigned __int128)1 << k);
}
}  // namespace unstick
