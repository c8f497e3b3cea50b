// virtio-vsock, with each connection joined to a stream socket on the host. Only the host connects.
#pragma once

#include <linux/virtio_vsock.h>

#include <deque>
#include <map>

#include "lib/base/fd.h"
#include "shim/vmm/devices/virtio.h"

namespace ramet::vmm {

class Vsock : public Device {
 public:
  static constexpr size_t kMaxConnections = 1024;
  // What a guest may send on a connection ahead of its reader.
  static constexpr uint32_t kWindowBytes = 128 << 10;

  static Result<std::unique_ptr<Vsock>> Create();

  // Closes `socket` if there are too many connections, or once the guest refuses or ends it.
  void Connect(Fd socket, uint32_t guest_port);

  DeviceInfo Info() const override;
  Result<> Process(std::span<Virtqueue> queues) override;
  int wake_fd() const override { return epoll_.get(); }

  void PollHost() override;
  void Reset() override;
  void Save(snapshot::Virtio& state) const override;
  // Resets each saved connection by itself, in order with the packets of new ones. The transport
  // reset event would travel on another queue, and race with them.
  void Restore(const snapshot::Virtio& state) override;

 private:
  struct Connection {
    Fd socket;
    uint32_t guest_port = 0;
    bool requested = false;
    bool readable = true;
    bool guest_done = false;
    // Linux accepts at once, with more room than this, so a request needn't wait a round trip.
    uint32_t guest_window = 16 << 10;
    uint32_t sent = 0;
    uint32_t guest_consumed = 0;
    // From the guest, waiting for room in the socket.
    std::string backlog;
    bool awaits_room = false;
    uint32_t forwarded = 0;
    uint32_t forwarded_told = 0;
    bool owes_credit = false;
  };
  // By host port.
  using Connections = std::map<uint32_t, Connection>;
  struct Ports {
    uint32_t host;
    uint32_t guest;
  };

  explicit Vsock(Fd epoll) : epoll_(std::move(epoll)) {}

  void FromGuest(const Scatter& packet);
  // Returns how many of the bytes the socket took.
  static size_t Forward(Connection& connection, const Scatter& bytes);
  void Flush(Connections::iterator it);
  void Close(Connections::iterator it);
  // Fills `buffer` with the next packet for the guest, and returns its size, or 0.
  size_t ToGuest(const Scatter& buffer);
  size_t ToGuest(Connections::iterator it, const Scatter& buffer);

  const Fd epoll_;
  Connections connections_;
  std::deque<Ports> resets_;
  uint32_t next_port_ = 1;
  // The connection served last, so that a busy one can't starve the others.
  uint32_t turn_ = 0;
};

}  // namespace ramet::vmm
