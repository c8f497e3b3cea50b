// Machines made of network namespaces with no way out, for tests against the real kernel.
#pragma once

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <thread>

#include "lib/base/process.h"
#include "lib/base/socket.h"
#include "shim/husk/network/networks.h"
#include "test/unit/network/rules.h"

namespace ramet::husk {

class Machine {
 public:
  Machine() {
    const Fd previous = Current();
    if (unshare(CLONE_NEWNET) < 0) throw std::runtime_error(Errno("unshare (needs root)").message);
    namespace_ = Current();
    setns(previous.get(), CLONE_NEWNET);
    Run("ip link set lo up");
  }

  std::string path() const { return Cat("/proc/", getpid(), "/fd/", namespace_.get()); }

  // Until the result is destroyed, this thread and those that it starts are on this machine.
  [[nodiscard]] std::shared_ptr<void> Enter() const {
    const auto previous = std::make_shared<Fd>(Current());
    if (setns(namespace_.get(), CLONE_NEWNET) < 0) abort();
    return {nullptr, [previous](void*) { setns(previous->get(), CLONE_NEWNET); }};
  }

  std::string Run(const std::string& words) const {
    const auto here = Enter();
    Command command;
    std::istringstream stream(words);
    for (std::string word; stream >> word;) command.argv.push_back(word);
    return Must(RunProgram(command, After(std::chrono::seconds(60))));
  }

  // A socket that waits at most `milliseconds` for anything.
  Fd Socket(int type, int milliseconds = 10'000) const {
    const auto here = Enter();
    Fd fd(socket(AF_INET, type | SOCK_CLOEXEC, 0));
    const timeval limit{.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000};
    SetOption(fd, SOL_SOCKET, SO_RCVTIMEO, limit);
    SetOption(fd, SOL_SOCKET, SO_SNDTIMEO, limit);
    return fd;
  }

  Fd Listen(int type, Address address, uint16_t port) const {
    Fd fd = Socket(type);
    const sockaddr_in local = SocketAddress(address, port);
    EXPECT_EQ(bind(fd.get(), reinterpret_cast<const sockaddr*>(&local), sizeof local), 0);
    listen(fd.get(), 1024);
    return fd;
  }

  Result<Fd> Connect(Address address, uint16_t port, int type = SOCK_STREAM) const {
    return Connect(Socket(type), address, port);
  }

  static Result<Fd> Connect(Fd fd, Address address, uint16_t port) {
    const sockaddr_in peer = SocketAddress(address, port);
    if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) < 0) {
      return Errno("connect");
    }
    return fd;
  }

 private:
  static Fd Current() { return Must(Open("/proc/thread-self/ns/net", O_RDONLY)); }

  Fd namespace_;
};

// A thread stands in for the VMM, and copies frames between the node's tap and one in here.
class Guest : public Machine {
 public:
  explicit Guest(std::unique_ptr<Network> given)
      : network(std::move(given)), interface(network->interface()), outer_(network->TakeTap()) {
    const auto here = Enter();
    inner_ = Must(Open("/dev/net/tun", O_RDWR));
    ifreq request{.ifr_ifrn = {"eth0"}};
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    const int header_bytes = 12;
    EXPECT_EQ(ioctl(inner_.get(), TUNSETIFF, &request), 0);
    EXPECT_EQ(ioctl(inner_.get(), TUNSETVNETHDRSZ, &header_bytes), 0);
    Run(Cat("ip address add ", FormatAddress(interface.address()), "/30 dev eth0"));
    Run("ip link set eth0 up");
    Run("ip route add default via " + FormatAddress(interface.gateway()));
    relay_ = std::jthread([this](const std::stop_token& stop) {
      std::array<pollfd, 2> taps{{{inner_.get(), POLLIN}, {outer_.get(), POLLIN}}};
      std::array<char, 2048> frame{};
      while (!stop.stop_requested()) {
        poll(taps.data(), taps.size(), 20);
        for (const size_t from : {0, 1}) {
          if (taps[from].revents == 0) continue;
          const size_t size = std::max(0L, read(taps[from].fd, frame.data(), frame.size()));
          (void)WriteAll(taps[1 - from].fd, {frame.data(), size});
        }
      }
    });
  }

  std::unique_ptr<Network> network;
  const agent::Interface interface;

 private:
  Fd outer_;
  Fd inner_;
  std::jthread relay_;
};

inline void Send(const Fd& socket, std::string_view bytes) {
  EXPECT_EQ(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), ssize(bytes));
}

// What one read gives, or else the error's text.
inline std::string Receive(const Fd& socket) {
  std::array<char, 65536> buffer{};
  const ssize_t count = recv(socket.get(), buffer.data(), buffer.size(), 0);
  return count < 0 ? Errno("receive").message : std::string(buffer.data(), count);
}

inline Fd Accept(const Fd& listener) {
  return Must(Own(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
}

inline bool IsQuiet(const Fd& socket) {
  return !Poll(socket.get(), POLLIN, After(std::chrono::milliseconds(100)));
}

}  // namespace ramet::husk
