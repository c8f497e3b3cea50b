#include "shim/vmm/devices/vsock.h"

#include <linux/virtio_ids.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

// Section 5.10 of the virtio specification, version 1.2.
namespace ramet::vmm {
namespace {

constexpr uint64_t kHostCid = 2, kGuestCid = 3;
constexpr size_t kHeaderBytes = sizeof(virtio_vsock_hdr);

virtio_vsock_hdr Header(uint32_t host_port, uint32_t guest_port, uint16_t operation) {
  return {.src_cid = kHostCid,
          .dst_cid = kGuestCid,
          .src_port = host_port,
          .dst_port = guest_port,
          .type = VIRTIO_VSOCK_TYPE_STREAM,
          .op = operation,
          .buf_alloc = Vsock::kWindowBytes};
}

}  // namespace

Result<std::unique_ptr<Vsock>> Vsock::Create() {
  return std::unique_ptr<Vsock>(new Vsock(TRY(Own(epoll_create1(EPOLL_CLOEXEC), "make an epoll"))));
}

DeviceInfo Vsock::Info() const {
  // The queues are receive, transmit and events.
  return {VIRTIO_ID_VSOCK, 0, {64, 64, 8}, std::string(BytesOf(kGuestCid))};
}

void Vsock::Connect(Fd socket, uint32_t guest_port) {
  if (connections_.size() >= kMaxConnections) return;
  while (connections_.contains(next_port_)) ++next_port_;
  epoll_event event{EPOLLIN | EPOLLET, {.u32 = next_port_}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event) < 0) return;
  connections_[next_port_++] = {.socket = std::move(socket), .guest_port = guest_port};
}

Result<> Vsock::Process(std::span<Virtqueue> queues) {
  TRY(Drain(queues[1], [&](const Chain& chain) -> Result<uint32_t> {
    FromGuest(chain.readable);
    return 0;
  }));
  while (const Chain* chain = TRY(queues[0].Peek())) {
    if (chain->writable.size() <= kHeaderBytes) return Fail("a vsock buffer is too small");
    const size_t size = ToGuest(chain->writable);
    if (size == 0) break;
    queues[0].Complete(size);
  }
  return {};
}

void Vsock::PollHost() {
  std::array<epoll_event, 64> events;
  for (int count = events.size(); count == std::ssize(events);) {
    count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const auto it = connections_.find(uint32_t{event.data.u32});
      if (it == connections_.end()) continue;
      it->second.readable |= (event.events & ~EPOLLOUT) != 0;
      Flush(it);
    }
  }
}

void Vsock::FromGuest(const Scatter& packet) {
  virtio_vsock_hdr header{};
  if (!packet.Read(&header, sizeof header)) return;
  const auto it = connections_.find(uint32_t{header.dst_port});
  if (it == connections_.end() || it->second.guest_port != header.src_port) {
    if (header.op != VIRTIO_VSOCK_OP_RST && resets_.size() < kMaxConnections) {
      resets_.push_back({header.dst_port, header.src_port});
    }
    return;
  }

  Connection& connection = it->second;
  connection.guest_window = header.buf_alloc;
  connection.guest_consumed = header.fwd_cnt;
  switch (header.op) {
    case VIRTIO_VSOCK_OP_RW: {
      const size_t queued = connection.backlog.size();
      if (header.len > packet.size() - kHeaderBytes || header.len > kWindowBytes - queued) {
        return Close(it);
      }
      Scatter payload = packet.Part(kHeaderBytes, header.len);
      if (queued == 0) payload = payload.Part(Forward(connection, payload));
      connection.backlog.resize(queued + payload.size());
      payload.Read(connection.backlog.data() + queued, payload.size());
      break;
    }
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
      connection.owes_credit = true;
      break;
    case VIRTIO_VSOCK_OP_RESPONSE:
    case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
      break;
    default:
      connection.guest_done = true;
  }
  Flush(it);
}

size_t Vsock::Forward(Connection& connection, const Scatter& bytes) {
  const msghdr message{.msg_iov = const_cast<iovec*>(bytes.pieces().data()),
                       .msg_iovlen = bytes.pieces().size()};
  ssize_t count = sendmsg(connection.socket.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  // If the host has closed, what it wrote first must still reach the guest.
  if (count < 0) count = errno == EAGAIN ? 0 : std::ssize(bytes);
  connection.forwarded += count;
  connection.owes_credit |= connection.forwarded - connection.forwarded_told >= kWindowBytes / 2;
  return count;
}

void Vsock::Flush(Connections::iterator it) {
  Connection& connection = it->second;
  std::string& backlog = connection.backlog;
  if (!backlog.empty()) {
    backlog.erase(0, Forward(connection, {backlog.data(), backlog.size()}));
    if (backlog.empty()) backlog.shrink_to_fit();
  }
  if (connection.guest_done && backlog.empty()) return Close(it);
  // Only while it matters, since a socket says that it has room each time that the host reads.
  if (std::exchange(connection.awaits_room, !backlog.empty()) == !backlog.empty()) return;
  epoll_event event{EPOLLIN | EPOLLET | (backlog.empty() ? 0U : EPOLLOUT), {.u32 = it->first}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, connection.socket.get(), &event);
}

void Vsock::Close(Connections::iterator it) {
  resets_.push_back({it->first, it->second.guest_port});
  connections_.erase(it);
}

size_t Vsock::ToGuest(const Scatter& buffer) {
  auto next = connections_.upper_bound(turn_);
  for (size_t left = connections_.size(); left > 0 && resets_.empty(); --left) {
    if (next == connections_.end()) next = connections_.begin();
    turn_ = next->first;
    if (const size_t size = ToGuest(next++, buffer); size > 0) return size;
  }
  if (resets_.empty()) return 0;
  const auto header = Header(resets_.front().host, resets_.front().guest, VIRTIO_VSOCK_OP_RST);
  resets_.pop_front();
  buffer.Write(&header, sizeof header);
  return sizeof header;
}

size_t Vsock::ToGuest(Connections::iterator it, const Scatter& buffer) {
  Connection& connection = it->second;
  auto header = Header(it->first, connection.guest_port, VIRTIO_VSOCK_OP_INVALID);
  const uint32_t in_flight = connection.sent - connection.guest_consumed;
  if (!std::exchange(connection.requested, true)) {
    header.op = VIRTIO_VSOCK_OP_REQUEST;
  } else if (connection.readable && !connection.guest_done && in_flight < connection.guest_window) {
    const Scatter room = buffer.Part(kHeaderBytes, connection.guest_window - in_flight);
    msghdr message{.msg_iov = const_cast<iovec*>(room.pieces().data()),
                   .msg_iovlen = room.pieces().size()};
    const ssize_t count = recvmsg(connection.socket.get(), &message, MSG_DONTWAIT);
    if (count > 0) {
      header.op = VIRTIO_VSOCK_OP_RW;
      header.len = count;
      connection.sent += count;
    } else if (count < 0 && errno == EAGAIN) {
      connection.readable = false;
    } else {
      Close(it);
      return 0;
    }
  }
  if (header.op == VIRTIO_VSOCK_OP_INVALID) {
    if (!connection.owes_credit) return 0;
    header.op = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
  }
  header.fwd_cnt = connection.forwarded_told = connection.forwarded;
  connection.owes_credit = false;
  buffer.Write(&header, sizeof header);
  return sizeof header + header.len;
}

void Vsock::Reset() {
  // One that the guest hasn't heard of yet waits for the driver, as it does while the guest boots.
  std::erase_if(connections_, [](const auto& entry) { return entry.second.requested; });
  resets_.clear();
}

void Vsock::Save(snapshot::Virtio& state) const {
  snapshot::Vsock& saved = *state.mutable_vsock();
  saved.set_next_port(next_port_);
  const auto add = [&](Ports ports) {
    snapshot::Vsock::Connection& connection = *saved.add_connections();
    connection.set_host_port(ports.host);
    connection.set_guest_port(ports.guest);
  };
  std::ranges::for_each(resets_, add);
  for (const auto& [port, connection] : connections_) add({port, connection.guest_port});
}

void Vsock::Restore(const snapshot::Virtio& state) {
  next_port_ = state.vsock().next_port();
  for (const snapshot::Vsock::Connection& connection : state.vsock().connections()) {
    resets_.push_back({connection.host_port(), connection.guest_port()});
  }
}

}  // namespace ramet::vmm
