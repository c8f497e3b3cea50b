// The node's side of guests' networks: a tap, a /30 and a MAC for each VM, and its egress rules.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "lib/base/time.h"
#include "proto/husk.pb.h"

namespace ramet::husk {

struct NetworkOptions {
  // Guests' /30s are cut from this range, which never appears outside the node.
  std::string guest_cidr = "100.127.0.0/16";
  // The cluster's own ranges: a wider CIDR or a host name doesn't open them.
  std::vector<std::string> cluster_cidrs;
  // Closed whatever is listed, beside the link-local and metadata addresses.
  std::vector<std::string> blocked_cidrs;
  // "address:port" of the upstream DNS server. Empty means the node's resolv.conf.
  std::string dns_server;
};

// One VM's network. Destruction removes its rules and frees its addresses. Thread-safe.
class Network {
 public:
  virtual ~Network() = default;

  // Identifies it to Networks::Adopt, after the husk restarts.
  virtual uint32_t slot() const = 0;
  virtual agent::Interface interface() const = 0;
  // The tap, once, for the VMM: non-blocking, with 12-byte virtio-net headers.
  // The device lasts as long as this descriptor does.
  virtual Fd TakeTap() = 0;
  // Replaces the rules. A network starts with none, so nothing gets out.
  virtual Result<> SetEgress(const Egress& egress) = 0;
  // From then on the node's kernel drops all packets to and from the guest, even with no husk. It
  // resets no connection, so a later deadline lets them go on. A network starts with kNoDeadline.
  virtual Result<> SetDeadline(Deadline deadline) = 0;
  // A non-blocking TCP connection to the guest. The firewall lets no other program on the node make
  // one.
  virtual Result<Fd> Connect(uint16_t port) const = 0;
};

// Outlives its Networks. Thread-safe.
class Networks {
 public:
  static Result<std::unique_ptr<Networks>> Create(const NetworkOptions& options);
  virtual ~Networks() = default;

  // Slow; the husk calls it ahead of need.
  virtual Result<std::unique_ptr<Network>> Make() = 0;
  // The network of a VM that outlived the last husk. All are adopted before the first Make.
  virtual Result<std::unique_ptr<Network>> Adopt(uint32_t slot, const Egress& egress) = 0;
  // Takes the rules off the node. No guest may be left.
  virtual Result<> Remove() = 0;
};

}  // namespace ramet::husk
