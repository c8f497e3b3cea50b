// The guest's one network interface, and the kernel's state about its previous address.
#pragma once

#include "guest-agent/system/identity/netlink.h"
#include "proto/agent.pb.h"

struct inet_diag_req_v2;
struct inet_diag_sockid;

namespace ramet::guest {

class Network {
 public:
  Network() = default;
  // Brings up the loopback interface. The other stays down until its first address.
  static Result<Network> Create();

  // The link stays up throughout, since taking it down waits for RCU grace periods.
  Result<> SetAddress(const agent::Interface& interface);

  // Follows SetAddress. Aborts the TCP and UDP connections of the address before, and has the
  // connection tracker forget them. Listeners stay, and so do connections within the guest.
  Result<> FlushInheritedState();

  // Whether a TCP connection leads out of the guest.
  Result<bool> HasConnections() const;

 private:
  // The sockets that have `address` at either end.
  Result<std::vector<inet_diag_sockid>> FindSockets(const inet_diag_req_v2& request,
                                                    uint32_t address) const;
  Result<> RemoveAddresses();
  Result<> AbortConnections(uint8_t family, uint8_t protocol) const;

  Netlink routes_;
  Netlink sockets_;
  int index_ = 0;
  // In network byte order, or 0 for none.
  uint32_t address_ = 0;
  uint32_t old_address_ = 0;
  bool tables_flushed_ = false;
};

}  // namespace ramet::guest
