#include "lib/base/frame.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace ramet {
namespace {

// The kernel's SCM_MAX_FD.
constexpr size_t kMaxFds = 253;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

void TakeFds(msghdr& header, std::vector<Fd>& fds) {
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return;
  for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
    fds.emplace_back(fd);
  }
}

Result<std::string> Receive(int socket, size_t size, Deadline deadline, std::vector<Fd>* fds) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    iovec rest{bytes.data() + done, size - done};
    Control control;
    msghdr header{.msg_iov = &rest, .msg_iovlen = 1};
    if (fds != nullptr) {
      header.msg_control = &control;
      header.msg_controllen = sizeof control;
    }
    const ssize_t count = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count == 0) return Error{"the connection was closed", ECONNRESET};
    if (count < 0) {
      if (errno != EAGAIN) return Errno("receive");
      TRY(Poll(socket, POLLIN, deadline));
      continue;
    }
    done += count;
    if (fds == nullptr) continue;
    TakeFds(header, *fds);
    if ((header.msg_flags & MSG_CTRUNC) != 0) return Error{"too many open files", EMFILE};
  }
  return bytes;
}

}  // namespace

std::string EncodeFrame(std::string_view payload) {
  const auto length = static_cast<uint32_t>(payload.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(payload);
}

size_t FrameLength(std::string_view bytes) {
  uint32_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), sizeof length);
  return length;
}

Result<> SendFrame(int socket, std::string_view payload, Deadline deadline,
                   std::span<const int> fds) {
  if (fds.size() > kMaxFds) return Fail("can't send ", fds.size(), " descriptors at once");
  std::string frame = EncodeFrame(payload);
  for (size_t done = 0; done < frame.size();) {
    iovec rest{frame.data() + done, frame.size() - done};
    Control control;
    msghdr header{.msg_iov = &rest, .msg_iovlen = 1};
    if (done == 0 && !fds.empty()) {
      header.msg_control = &control;
      header.msg_controllen = CMSG_SPACE(fds.size_bytes());
      cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights->cmsg_len = CMSG_LEN(fds.size_bytes());
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
    }
    const ssize_t count = sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      done += count;
    } else if (errno == EAGAIN) {
      TRY(Poll(socket, POLLOUT, deadline));
    } else {
      return Errno("send");
    }
  }
  return {};
}

Result<std::vector<Fd>> PeekAtDescriptors(int socket) {
  Control control;
  msghdr header{.msg_control = &control, .msg_controllen = sizeof control};
  if (recvmsg(socket, &header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) {
    if (errno != EAGAIN) return Errno("receive");
    return std::vector<Fd>();
  }
  std::vector<Fd> fds;
  TakeFds(header, fds);
  if ((header.msg_flags & MSG_CTRUNC) != 0) return Error{"too many open files", EMFILE};
  return fds;
}

Result<std::string> ReceiveFrame(int socket, size_t limit, Deadline deadline,
                                 std::vector<Fd>* fds) {
  const size_t length = FrameLength(TRY(Receive(socket, kFrameHeaderBytes, deadline, fds)));
  if (length > limit) {
    return Error{Cat("a message of ", length, " bytes is over the limit of ", limit), EMSGSIZE};
  }
  return Receive(socket, length, deadline, nullptr);
}

}  // namespace ramet
