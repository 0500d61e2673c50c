#include "support/loader_watch.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <thread>

#include "support/function_ref.hpp"

namespace unstick {
namespace {

constexpr std::chrono::milliseconds loader_patience{500};
std::function<void()> constructor_body;

/// Whether a watch on a thread that runs `body` finds a deadlock. `body` can ask whether it has.
bool finds_deadlock(const std::function<void(FunctionRef<bool()>)>& body) {
  const auto is_found = std::make_shared<std::atomic<bool>>(false);
  const LoaderWatch watch(loader_patience, [is_found] { *is_found = true; });
  body([&] { return is_found->load(); });
  return *is_found;
}

bool finds_deadlock_in_constructor(const std::function<void(FunctionRef<bool()>)>& body) {
  bool is_found = false;
  constructor_body = [&] { is_found = finds_deadlock(body); };
  void* library = dlopen(WHILE_LOADING, RTLD_NOW);
  EXPECT_NE(library, nullptr);
  dlclose(library);
  return is_found;
}

TEST(LoaderWatch, FindsAThreadThatSleepsWhileTheLockIsHeld) {
  EXPECT_TRUE(finds_deadlock_in_constructor([](FunctionRef<bool()> is_found) {
    for (int naps = 0; naps < 100 && !is_found(); ++naps) std::this_thread::sleep_for(loader_patience);
  }));
}

TEST(LoaderWatch, SparesAThreadThatWorksWhileTheLockIsHeld) {
  EXPECT_FALSE(finds_deadlock_in_constructor([](FunctionRef<bool()>) {
    const auto until = std::chrono::steady_clock::now() + 4 * loader_patience;
    while (std::chrono::steady_clock::now() < until) continue;
  }));
}

TEST(LoaderWatch, SparesAThreadThatSleepsWhileTheLockIsFree) {
  EXPECT_FALSE(finds_deadlock([](FunctionRef<bool()>) { std::this_thread::sleep_for(4 * loader_patience); }));
}

TEST(LoaderWatch, CountsNoTimeInWhichTheProcessIsStopped) {
  const pid_t child = fork();
  if (child == 0) {
    _exit(static_cast<int>(finds_deadlock_in_constructor([](FunctionRef<bool()>) {
      std::this_thread::sleep_for(loader_patience / 10);
      std::raise(SIGSTOP);
      std::this_thread::sleep_for(loader_patience / 10);
    })));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, WUNTRACED), child);
  ASSERT_TRUE(WIFSTOPPED(status));
  std::this_thread::sleep_for(2 * loader_patience);
  kill(child, SIGCONT);
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace unstick

extern "C" void scenario_while_loading() { unstick::constructor_body(); }
