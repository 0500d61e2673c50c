#pragma once

#include <sysexits.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace unstick {

/// Ends the process with a status that asks to be restarted. It skips the exit handlers, which would call a
/// driver that can only fail, while other threads run on.
[[noreturn]] inline void exit_as_stuck() {
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);  // A closed stdout must not change the exit status.
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  _exit(EX_TEMPFAIL);
}

}  // namespace unstick
