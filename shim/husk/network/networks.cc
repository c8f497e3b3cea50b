#include "shim/husk/network/networks.h"

#include <algorithm>
#include <mutex>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "shim/husk/network/firewall.h"
#include "shim/husk/network/name_service.h"
#include "shim/husk/network/netlink.h"
#include "shim/husk/network/tunnel.h"

namespace ramet::husk {
namespace {

// Hands slots out in rotation. A freed slot is reused only after its conntrack entries have been
// deleted. Thread-safe.
class Slots {
 public:
  explicit Slots(const AddressPlan& plan)
      : plan_(plan), states_(plan.slots(), State::kStale), stale_(plan.slots()) {}

  Result<uint32_t> Take() {
    const std::scoped_lock lock(mutex_);
    if (stale_ >= kStaleBatch || std::ranges::find(states_, State::kFree) == states_.end()) {
      TRY(Sweep());
    }
    for (size_t tried = 0; tried < states_.size(); ++tried) {
      const uint32_t slot = std::exchange(next_, (next_ + 1) % states_.size());
      if (states_[slot] != State::kFree) continue;
      states_[slot] = State::kUsed;
      return slot;
    }
    return Error{Cat("all ", states_.size(), " networks of the guest range are in use"), ENOSPC};
  }

  Result<> Adopt(uint32_t slot) {
    const std::scoped_lock lock(mutex_);
    if (slot >= states_.size() || states_[slot] == State::kUsed) {
      return Fail("network ", slot, " is in use or outside the guest range");
    }
    if (std::exchange(states_[slot], State::kUsed) == State::kStale) --stale_;
    return {};
  }

  void Release(uint32_t slot) {
    const std::scoped_lock lock(mutex_);
    states_[slot] = State::kStale;
    ++stale_;
  }

 private:
  enum class State : uint8_t { kFree, kUsed, kStale };
  // A sweep reads the node's whole table of connections, so one serves many slots.
  static constexpr size_t kStaleBatch = 32;

  Result<> Sweep() {
    TRY(DeleteFlows([&](const Flow& flow) {
      return plan_.taps().Contains(flow.source) &&
             states_[plan_.Slot(flow.source)] == State::kStale;
    }));
    std::ranges::replace(states_, State::kStale, State::kFree);
    stale_ = 0;
    return {};
  }

  const AddressPlan& plan_;
  std::mutex mutex_;  // Guards the rest.
  std::vector<State> states_;
  size_t stale_;
  uint32_t next_ = 0;
};

// What all networks share.
struct Node {
  const AddressPlan plan;
  Slots slots{plan};
  std::unique_ptr<NameService> names;
  std::unique_ptr<Firewall> firewall;
};

class TapNetwork final : public Network {
 public:
  TapNetwork(Node& node, uint32_t slot, Fd tap) : node_(node), slot_(slot), tap_(std::move(tap)) {}

  ~TapNetwork() override {
    // A slot whose rules remain must not go to another guest.
    if (const Result<> removed = RemoveRules(); !removed) {
      LogWarning("network ", slot_, " is retired: ", removed.error().message);
      return;
    }
    node_.slots.Release(slot_);
  }

  uint32_t slot() const override { return slot_; }

  agent::Interface interface() const override {
    agent::Interface interface;
    interface.set_mac(MacOf(address()));
    interface.set_address(address());
    interface.set_prefix_length(30);
    interface.set_gateway(node_.plan.Gateway(slot_));
    return interface;
  }

  Fd TakeTap() override {
    const std::scoped_lock lock(mutex_);
    return std::move(tap_);
  }

  Result<> SetEgress(const Egress& egress) override {
    const std::scoped_lock lock(mutex_);
    if (!has_rules_ && egress.rules().empty()) return {};
    const bool had_rules = has_rules_;
    const Policy policy = TRY(Apply(egress));
    if (!had_rules) return {};
    // The new rules stop what the guest sends. Deleting the conntrack entries stops what is sent to
    // it.
    return DeleteFlows([&](const Flow& flow) {
      return flow.source == address() && !node_.plan.range.Contains(flow.destination) &&
             !policy.AllowsAddress(flow.destination, flow.port);
    });
  }

  Result<> SetDeadline(Deadline deadline) override {
    const std::scoped_lock lock(mutex_);
    if (deadline == deadline_) return {};
    TRY(node_.firewall->SetDeadline(address(), deadline));
    deadline_ = deadline;
    return {};
  }

  Result<Fd> Connect(uint16_t port) const override {
    Fd fd =
        TRY(Own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    // The firewall lets a guest's packets in to the node only if they are for a transparent socket.
    SetOption(fd, SOL_IP, IP_TRANSPARENT, 1);
    const sockaddr_in guest = SocketAddress(address(), port);
    if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&guest), sizeof guest) < 0 &&
        errno != EINPROGRESS) {
      return Errno("connect to the guest");
    }
    TRY(Poll(fd.get(), POLLOUT, After(std::chrono::seconds(10))).In("connect to the guest"));
    return fd;
  }

  Result<Policy> Apply(const Egress& egress) {
    Policy policy = TRY(Policy::Create(node_.plan, egress));
    TRY(node_.firewall->Set(address(), policy.NftRules()));
    has_rules_ = true;
    node_.names->SetPolicy(address(), policy);
    return policy;
  }

 private:
  Address address() const { return node_.plan.Guest(slot_); }

  Result<> RemoveRules() {
    if (has_rules_) {
      node_.names->Forget(address());
      TRY(node_.firewall->Set(address(), ""));
    }
    return SetDeadline(kNoDeadline);
  }

  Node& node_;
  const uint32_t slot_;
  std::mutex mutex_;  // Guards the rest.
  Fd tap_;
  // Whether rules were ever set, and so must be removed from the firewall and the name service.
  bool has_rules_ = false;
  Deadline deadline_ = kNoDeadline;
};

class TapNetworks final : public Networks {
 public:
  explicit TapNetworks(AddressPlan plan) : node_{.plan = std::move(plan)} {}

  Result<> Start(const std::string& dns_server) {
    node_.names = TRY(NameService::Create(node_.plan, dns_server));
    node_.firewall = TRY(Firewall::Create(node_.plan, node_.names->ports()));
    return WriteFile("/proc/sys/net/ipv4/ip_forward", "1");
  }

  Result<std::unique_ptr<Network>> Make() override {
    TRY(node_.firewall->DropInherited());
    for (uint32_t tried = 1;; ++tried) {
      const uint32_t slot = TRY(node_.slots.Take());
      const std::string name = Cat(kTapPrefix, slot);
      Result<Fd> tap = MakeTap(name, node_.plan.Gateway(slot)).In("make ", name);
      if (tap) return {std::make_unique<TapNetwork>(node_, slot, *std::move(tap))};
      node_.slots.Release(slot);
      // A VMM that is on its way out may still hold the slot's last tap.
      if (tap.error().code != EBUSY || tried == node_.plan.slots()) return tap.error();
    }
  }

  Result<std::unique_ptr<Network>> Adopt(uint32_t slot, const Egress& egress) override {
    TRY(node_.slots.Adopt(slot));
    auto network = std::make_unique<TapNetwork>(node_, slot, Fd());
    TRY(network->Apply(egress));
    return {std::move(network)};
  }

  Result<> Remove() override { return node_.firewall->Remove(); }

 private:
  Node node_;
};

}  // namespace

Result<std::unique_ptr<Networks>> Networks::Create(const NetworkOptions& options) {
  auto networks = std::make_unique<TapNetworks>(
      TRY(AddressPlan::Create(options.guest_cidr, options.cluster_cidrs, options.blocked_cidrs)));
  TRY(networks->Start(options.dns_server).In("set up guests' networks"));
  return {std::move(networks)};
}

}  // namespace ramet::husk
