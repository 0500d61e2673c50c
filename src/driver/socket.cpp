// Undocumented: cuInit binds an abstract socket named after the process, and fails if the name is taken.
// Every instance after the first would find the name taken, so the kernel is left to choose a name for each.

#include "driver/socket.hpp"

#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <string_view>

namespace unstick::driver {
namespace {

bool is_driver_socket(const sockaddr* address, socklen_t length) {
  using std::string_view_literals::operator""sv;
  constexpr size_t start = offsetof(sockaddr_un, sun_path);
  return address->sa_family == AF_UNIX && length > start &&
         std::string_view(reinterpret_cast<const char*>(address) + start, length - start)
             .starts_with("\0cuda-uvmfd-"sv);
}

}  // namespace

int bind_socket(int socket, const sockaddr* address, socklen_t length) {
  const int result = bind(socket, address, length);
  if (result == 0 || errno != EADDRINUSE || !is_driver_socket(address, length)) return result;
  const sockaddr unnamed{.sa_family = AF_UNIX, .sa_data = {}};
  return bind(socket, &unnamed, sizeof unnamed.sa_family);
}

}  // namespace unstick::driver
