#include "shim/husk/network/networks.h"

#include <algorithm>
#include <mutex>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "shim/husk/network/enforcer.h"
#include "shim/husk/network/links.h"
#include "shim/husk/network/netfilter.h"
#include "shim/husk/network/uplink.h"

namespace ramet::husk {
namespace {

// Hands slots out in rotation. A freed slot is reused only after its conntrack entries have been
// deleted. Thread-safe, and for use in the guests' namespace.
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
  // A sweep reads the whole table of connections, so one serves many slots.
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
struct Common {
  // Only for what never changes in it.
  const AddressPlan plan;
  const NetNamespace guests;
  Slots slots{plan};
  std::unique_ptr<ProxyLink> link;
  std::unique_ptr<Firewall> firewall;
  std::unique_ptr<Enforcer> enforcer;
};

Result<> SetUpNamespace(const NetNamespace& guests) {
  const auto inside = TRY(guests.Enter());
  // Otherwise IPv6's chatter wakes idle guests. A kernel may have no IPv6.
  const Result<> quiet = WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
  if (!quiet && quiet.error().code != ENOENT) return quiet.error();
  TRY(WriteFile("/proc/sys/net/ipv4/ip_forward", "1"));
  return BringUp("lo", 0);
}

class TapNetwork final : public Network {
 public:
  TapNetwork(Common& node, uint32_t slot, Fd tap)
      : node_(node), slot_(slot), tap_(std::move(tap)) {}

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

  Result<> Configure(const proxy::Guest& guest) override {
    return node_.enforcer->Set(address(), guest);
  }

  Decisions decisions() const override {
    proxy::Request request;
    request.set_address(address());
    request.set_list_decisions(true);
    request.set_wants_reply(true);
    return node_.enforcer->Send(request).decisions();
  }

  void Record(const Decision& decision) override {
    proxy::Request request;
    request.set_address(address());
    *request.mutable_record() = decision;
    node_.enforcer->Send(request);
  }

  Result<> SetDeadline(Deadline deadline) override {
    const std::scoped_lock lock(mutex_);
    if (deadline == deadline_) return {};
    TRY(node_.firewall->SetDeadline(address(), deadline));
    deadline_ = deadline;
    return {};
  }

  Result<Fd> Connect(uint16_t port) const override {
    const auto inside = TRY(node_.guests.Enter());
    Fd fd =
        TRY(Own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    const sockaddr_in guest = SocketAddress(address(), port);
    if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&guest), sizeof guest) < 0 &&
        errno != EINPROGRESS) {
      return Errno("connect to the guest");
    }
    TRY(Poll(fd.get(), POLLOUT, After(std::chrono::seconds(10))).In("connect to the guest"));
    return fd;
  }

 private:
  Address address() const { return node_.plan.Guest(slot_); }

  Result<> RemoveRules() {
    TRY(node_.enforcer->Forget(address()));
    return SetDeadline(kNoDeadline);
  }

  Common& node_;
  const uint32_t slot_;
  std::mutex mutex_;  // Guards the rest.
  Fd tap_;
  Deadline deadline_ = kNoDeadline;
};

class TapNetworks final : public Networks {
 public:
  TapNetworks(NetworkOptions options, AddressPlan plan, NetNamespace guests)
      : options_(std::move(options)), node_{std::move(plan), std::move(guests)} {}

  Result<> Start(const proxy::Plan& given) {
    TRY(SetUpNamespace(node_.guests));
    if (options_.start_proxy) {
      const auto inside = TRY(node_.guests.Enter());
      node_.link = TRY(ProxyLink::Create(options_.start_proxy));
    }
    const ServicePorts ports = node_.link ? node_.link->ports() : ServicePorts{1, 1};
    node_.firewall = TRY(Firewall::Create(node_.guests, node_.plan, ports));
    node_.enforcer =
        std::make_unique<Enforcer>(node_.guests, *node_.firewall, node_.link.get(), given);
    const auto plan_with = [this](const std::vector<Address>& own) {
      return node_.enforcer->ChangePlan([&](proxy::Plan& plan) {
        plan.mutable_node_addresses()->Assign(own.begin(), own.end());
      });
    };
    if (!node_.link) return plan_with({});
    uplink_ = TRY(Uplink::Create(node_.guests, node_.plan, options_.proxy_uid, plan_with));
    return node_.link->Start();
  }

  Result<std::unique_ptr<Network>> Make() override {
    TRY(node_.firewall->DropInherited());
    const auto inside = TRY(node_.guests.Enter());
    for (uint32_t tried = 1;; ++tried) {
      const uint32_t slot = TRY(node_.slots.Take());
      const std::string name = Cat(kTapPrefix, slot);
      Result<Fd> tap = MakeTap(name).In("make ", name);
      if (tap) {
        auto network = std::make_unique<TapNetwork>(node_, slot, *std::move(tap));
        TRY(BringUp(name, node_.plan.Gateway(slot)));
        return {std::move(network)};
      }
      node_.slots.Release(slot);
      // A VMM that is on its way out may still hold the slot's last tap.
      if (tap.error().code != EBUSY || tried == node_.plan.slots()) return tap.error();
    }
  }

  Result<std::unique_ptr<Network>> Adopt(uint32_t slot, const proxy::Guest& guest) override {
    TRY(node_.slots.Adopt(slot));
    auto network = std::make_unique<TapNetwork>(node_, slot, Fd());
    TRY(network->Configure(guest));
    // The last husk may have allowed more, or died before it had cut a connection. The operator's
    // settings come once all are adopted, so one reading of conntrack's table serves them all.
    node_.enforcer->Recheck();
    const auto inside = TRY(node_.guests.Enter());
    const std::string name = Cat(kTapPrefix, slot);
    // A tap that is missing costs the guest its network, which is better than its life.
    if (const Result<bool> up = IsUp(name); !up) {
      LogWarning(guest.name(),
                 " has no network until it is suspended and resumed: ", up.error().message);
    } else if (!*up) {
      TRY(node_.firewall->AdmitOldConnections(node_.plan.Guest(slot)));
      TRY(BringUp(name, node_.plan.Gateway(slot)));
    }
    return {std::move(network)};
  }

  Result<> SetSettings(const NetworkSettings& settings) override {
    TRY(node_.enforcer->ChangePlan(
        [&](proxy::Plan& plan) { *plan.mutable_settings() = settings; }));
    // They are in force, and the operator sends them to the next husk too.
    if (const Result<> kept = ReplaceFile(options_.settings_path, settings.SerializeAsString());
        !kept)
      LogError(kept.error());
    return {};
  }

  std::string Clash() const override { return node_.enforcer->plan()->Clash(); }

  proxy::Usage Usage() const override {
    proxy::Request request;
    request.set_wants_reply(true);
    return node_.enforcer->Send(request).usage();
  }

  Result<> Remove() override {
    uplink_.reset();
    TRY(Uplink::Remove());
    TRY(RemoveTree(options_.settings_path));
    return NetNamespace::Unpin(options_.namespace_path);
  }

 private:
  const NetworkOptions options_;
  Common node_;
  std::unique_ptr<Uplink> uplink_;
};

}  // namespace

Result<std::unique_ptr<Networks>> Networks::Create(const NetworkOptions& options) {
  proxy::Plan given;
  given.set_guest_cidr(options.guest_cidr);
  given.mutable_cluster_cidrs()->Add(options.cluster_cidrs.begin(), options.cluster_cidrs.end());
  given.mutable_blocked_cidrs()->Add(options.blocked_cidrs.begin(), options.blocked_cidrs.end());
  AddressPlan plan = TRY(AddressPlan::Create(given));
  // A file that a power cut has emptied says nothing.
  if (const Result<std::string> kept = ReadFile(options.settings_path); kept && !kept->empty()) {
    if (!given.mutable_settings()->ParseFromString(*kept) || !AddressPlan::Create(given))
      given.clear_settings();
  }
  NetNamespace guests = TRY(NetNamespace::Pinned(options.namespace_path));
  auto networks = std::make_unique<TapNetworks>(options, std::move(plan), std::move(guests));
  TRY(networks->Start(given).In("set up guests' networks"));
  return {std::move(networks)};
}

}  // namespace ramet::husk
