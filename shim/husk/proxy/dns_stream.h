// One guest's TCP connection to the DNS server.
#pragma once

#include "shim/husk/proxy/connection.h"
#include "shim/husk/proxy/name_server.h"

namespace ramet::husk::proxy {

class DnsStream final : public Connection {
 public:
  DnsStream(Accepted accepted, NameServer& names)
      : Connection(std::move(accepted)), names_(names) {}

  bool Begin() override { return Watch(EPOLL_CTL_ADD, *guest_); }
  bool Advance(uint32_t events) override;
  bool IsAllowed() const override { return true; }
  Clock::duration Patience(const Timeouts& timeouts) const override { return timeouts.preface; }

 private:
  void Send(const std::string& packet);

  NameServer& names_;
  std::string received_;
  std::string unsent_;
  size_t unanswered_ = 0;
  bool ended_ = false;
};

}  // namespace ramet::husk::proxy
