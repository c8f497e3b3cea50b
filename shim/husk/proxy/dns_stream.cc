#include "shim/husk/proxy/dns_stream.h"

#include <array>

namespace ramet::husk::proxy {
namespace {

// A guest that sends more ahead of its answers is cut off.
constexpr size_t kMaxQueuedBytes = 64 << 10;
constexpr size_t kMaxUnanswered = 64;

}  // namespace

bool DnsStream::Advance(uint32_t events) {
  std::array<char, 4096> buffer;
  for (ssize_t count = 1; count > 0 && !ended_;) {
    count = recv(guest_->get(), buffer.data(), buffer.size(), 0);
    if ((count < 0 && errno != EAGAIN) || received_.size() > kMaxQueuedBytes) return false;
    received_.append(buffer.data(), std::max(count, 0L));
    ended_ = count == 0;
  }
  while (const std::optional<std::string> packet = TakeDnsMessage(received_)) {
    const std::optional<DnsQuery> query = ParseDnsQuery(*packet);
    if (!query || ++unanswered_ > kMaxUnanswered) return false;
    names_.Answer(client(), *query, [this, self = weak_from_this()](const std::string& reply) {
      if (!self.expired()) Send(reply);
    });
  }
  const ssize_t sent = send(guest_->get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  unsent_.erase(0, std::max(sent, 0L));
  if (!ended_ || unanswered_ > 0 || !unsent_.empty()) {
    return (events & EPOLLERR) == 0 && unsent_.size() <= 2 * kMaxQueuedBytes;
  }
  ResetOnClose(*guest_, false);
  return false;
}

void DnsStream::Send(const std::string& packet) {
  --unanswered_;
  unsent_ += Cat(static_cast<char>(packet.size() >> 8), static_cast<char>(packet.size()), packet);
  Watch(EPOLL_CTL_MOD, *guest_);
}

}  // namespace ramet::husk::proxy
