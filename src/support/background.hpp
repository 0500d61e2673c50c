#pragma once

#include <pthread.h>

#include <csignal>
#include <exception>
#include <functional>
#include <thread>

namespace unstick {

/// Starts a thread of unstick's own, which none of the program's signals will be given to. False if it can't.
inline bool start_in_background(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool has_started = true;
  try {
    std::thread([body = std::move(body)] {
      pthread_setname_np(pthread_self(), "unstick");
      body();
    }).detach();
  } catch (const std::exception&) {
    has_started = false;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return has_started;
}

}  // namespace unstick
