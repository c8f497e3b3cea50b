// The node's side of guests' networks: a tap, a /30 and a MAC for each VM, and its egress rules.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "lib/base/time.h"
#include "proto/husk.pb.h"
#include "proto/proxy.pb.h"

namespace ramet::husk {

// Starts a proxy with copies of the descriptors that proto/proxy.proto lists. Destruction of the
// result ends it.
using StartProxy = std::function<Result<std::shared_ptr<void>>(const std::array<int, 4>& fds)>;
StartProxy ProxyProgram(const std::vector<std::string>& argv);

struct NetworkOptions {
  // Guests' /30s are cut from this range, which never appears outside the node.
  std::string guest_cidr = "100.127.0.0/16";
  // The cluster's own ranges: a wider CIDR or a host name doesn't open them.
  std::vector<std::string> cluster_cidrs;
  // Closed whatever is listed, beside the link-local and metadata addresses.
  std::vector<std::string> blocked_cidrs;
  // Without it guests have no way out at all, which does for a benchmark.
  StartProxy start_proxy;
  uid_t proxy_uid = 0;
  // Where the guests' network namespace is mounted, and where the operator's settings are kept.
  std::string namespace_path;
  std::string settings_path;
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
  virtual Result<> Configure(const proxy::Guest& guest) = 0;
  // The latest on its traffic, to which Record adds one of the caller's.
  virtual Decisions decisions() const = 0;
  virtual void Record(const Decision& decision) = 0;
  // From then on the node's kernel drops all packets to and from the guest, even with no husk. It
  // resets no connection, so a later deadline lets them go on. A network starts with kNoDeadline.
  virtual Result<> SetDeadline(Deadline deadline) = 0;
  // A non-blocking TCP connection to the guest.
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
  virtual Result<std::unique_ptr<Network>> Adopt(uint32_t slot, const proxy::Guest& guest) = 0;
  virtual Result<> SetSettings(const NetworkSettings& settings) = 0;
  // As AddressPlan::Clash. It never waits.
  virtual std::string Clash() const = 0;
  virtual proxy::Usage Usage() const = 0;
  // Takes it all off the node. No guest may be left.
  virtual Result<> Remove() = 0;
};

}  // namespace ramet::husk
