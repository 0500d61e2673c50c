#include "support/descriptor_service.hpp"

#include <fmt/core.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "support/background.hpp"

namespace unstick {
namespace {

using Random = DescriptorService::Random;

bool randomise(Random& value) { return getentropy(value.data(), sizeof value) == 0; }

/// In the abstract namespace, so that it leaves no file behind.
sockaddr_un address_for(const Random& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(address.sun_path + 1, "unstick-{:016x}{:016x}", name[0], name[1]);
  return address;
}

Descriptor new_socket() { return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)); }

/// A message of one byte, with room for one descriptor.
struct Parcel {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &content, 1, control.data(), control.size(), 0};
};

}  // namespace

bool DescriptorService::start() {
  Descriptor made = new_socket();
  if (!made || !randomise(name_)) return false;
  const sockaddr_un address = address_for(name_);
  if (bind(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(made.get(), SOMAXCONN) != 0)
    return false;
  const bool has_started = start_in_background([this, listener = made.get()] {
    for (;;) {
      if (const Descriptor caller{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}) {
        serve(caller);
      } else if (errno == EBADF || errno == ENOTSOCK) {
        return;
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  });
  if (has_started) listener_ = std::move(made);
  return has_started;
}

void DescriptorService::serve(const Descriptor& caller) {
  const timeval patience{2, 0};
  setsockopt(caller.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  Random secret{};
  if (recv(caller.get(), secret.data(), sizeof secret, 0) != sizeof secret) return;
  const std::lock_guard lock(mutex_);
  const auto offered = offers_.find(secret);
  if (offered == offers_.end()) return;
  Parcel parcel;
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &offered->second, sizeof(int));
  sendmsg(caller.get(), &parcel.message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<DescriptorService::Claim> DescriptorService::offer(int descriptor) {
  const std::lock_guard lock(mutex_);
  Random secret{};
  if ((!listener_ && !start()) || !randomise(secret)) return std::nullopt;
  offers_.emplace(secret, descriptor);
  return Claim{name_, secret};
}

void DescriptorService::withdraw(const Claim& claim) {
  const std::lock_guard lock(mutex_);
  offers_.erase(claim.secret);
}

bool DescriptorService::is_own(const Claim& claim) {
  const std::lock_guard lock(mutex_);
  return listener_ && claim.service == name_;
}

Descriptor DescriptorService::fetch(const Claim& claim) {
  const Descriptor line = new_socket();
  const sockaddr_un address = address_for(claim.service);
  Parcel parcel;
  if (TEMP_FAILURE_RETRY(connect(line.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) !=
          0 ||
      send(line.get(), claim.secret.data(), sizeof claim.secret, MSG_NOSIGNAL) < 0 ||
      TEMP_FAILURE_RETRY(recvmsg(line.get(), &parcel.message, MSG_CMSG_CLOEXEC)) != 1) {
    return {};
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  int descriptor = -1;
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS)
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  return Descriptor(descriptor);
}

}  // namespace unstick
