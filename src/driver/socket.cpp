// Undocumented: cuInit binds an abstract socket named after the process, and fails if the name is taken.
// Every instance after the first would find it so. This lets the kernel choose a name for those.

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <string_view>

namespace {

bool is_driver_socket(const sockaddr* address, socklen_t length) {
  using std::string_view_literals::operator""sv;
  constexpr size_t start = offsetof(sockaddr_un, sun_path);
  return address->sa_family == AF_UNIX && length > start &&
         std::string_view(reinterpret_cast<const char*>(address) + start, length - start)
             .starts_with("\0cuda-uvmfd-"sv);
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int bind(int socket, const sockaddr* address,
                                                   socklen_t length) noexcept {
  // No guard on the look-up, which needs the loader's lock: its holder may be about to call this.
  static constinit std::atomic<decltype(&bind)> known = nullptr;
  if (known == nullptr) known = reinterpret_cast<decltype(&bind)>(dlsym(RTLD_NEXT, "bind"));
  const auto next = known.load();
  const int result = next(socket, address, length);
  if (result == 0 || errno != EADDRINUSE || !is_driver_socket(address, length)) return result;
  const sockaddr unnamed{.sa_family = AF_UNIX, .sa_data = {}};
  return next(socket, &unnamed, sizeof unnamed.sa_family);
}
