#include "shim/husk/network/uplink.h"

#include <sys/eventfd.h>

#include <array>

#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "shim/husk/network/links.h"
#include "shim/husk/network/netlink.h"

// This must follow the C library's headers, or both would define the same types.
#include <linux/netfilter.h>

namespace ramet::husk {
namespace {

constexpr const char* kNodeEnd = "ramet0";
constexpr Address kNodeEndAddress = 169U << 24 | 254 << 16 | 127 << 8 | 1;
constexpr Address kGuestsEndAddress = kNodeEndAddress + 1;
// In IPVS mode, kube-proxy gives it the address of every Service.
constexpr std::string_view kServicesLink = "kube-ipvs0";

}  // namespace

Result<std::unique_ptr<Uplink>> Uplink::Create(const NetNamespace& guests, const AddressPlan& plan,
                                               uid_t proxy_uid, OnAddresses on_addresses) {
  NodeTable table{kNodeEnd, kGuestsEndAddress, proxy_uid, plan.closed};
  std::unique_ptr<Uplink> uplink(new Uplink(guests, std::move(table), std::move(on_addresses)));
  uplink->stop_ = TRY(Own(eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  Fd tables = TRY(WatchNftables());
  Fd addresses = TRY(netlink::Subscribe(NETLINK_ROUTE, RTNLGRP_IPV4_IFADDR));
  TRY(uplink->table_.Install());
  TRY(WriteFile("/proc/sys/net/ipv4/ip_forward", "1"));
  TRY(uplink->Connect());
  TRY(uplink->MoveTapsIn(plan));
  uplink->watcher_ =
      std::thread(&Uplink::Watch, uplink.get(), std::move(tables), std::move(addresses));
  return uplink;
}

Uplink::~Uplink() {
  if (!watcher_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

Result<> Uplink::Remove() {
  TRY(DeleteLink(kNodeEnd));
  return NodeTable::Delete(NFPROTO_IPV4);
}

// Each step does nothing if it has been done. The node's addresses are closed before the link is
// up.
Result<> Uplink::Connect() const {
  std::vector<Address> own;
  for (const auto links = TRY(ListLinks()); const Link& link : links) {
    if (link.name == kServicesLink || link.name.starts_with(kTapPrefix)) continue;
    std::ranges::copy(link.addresses, std::back_inserter(own));
  }
  TRY(on_addresses_(own));

  auto inside = TRY(guests_.Enter());
  const bool has_link = HasLink(kUplink);
  inside.reset();
  if (!has_link) {
    TRY(DeleteLink(kNodeEnd));
    TRY(MakeVethPair(kNodeEnd, kUplink, guests_.fd()));
  }
  TRY(BringUp(kNodeEnd, kNodeEndAddress, Scope::kLink));
  inside = TRY(guests_.Enter());
  TRY(BringUp(kUplink, kGuestsEndAddress));
  return SetRoute({0, 0}, kNodeEndAddress);
}

// Release 0.1.0 had its taps in the node's namespace, and its rules in the table `inet ramet`
// there. Each tap is down from now until its guest is adopted. The node goes on translating the
// connections that it knows, and the route leads their packets in.
Result<> Uplink::MoveTapsIn(const AddressPlan& plan) const {
  for (const auto links = TRY(ListLinks()); const Link& link : links) {
    if (!link.name.starts_with(kTapPrefix) || !HasLink(link.name)) continue;
    const uint32_t slot = ParseDecimal(link.name.substr(kTapPrefix.size())).value_or(0);
    TRY(SetRoute({plan.Guest(slot)}, kGuestsEndAddress));
    // A dormant VMM's can go at any moment.
    if (const Result<> moved = MoveLink(link.name, guests_.fd()); !moved && HasLink(link.name))
      return moved.error();
  }
  return NodeTable::Delete(NFPROTO_INET);
}

void Uplink::Watch(const Fd& tables, const Fd& addresses) const {
  bool lost_table = false, changed = false;
  for (Deadline retry = kNoDeadline;;) {
    std::array<pollfd, 3> fds{
        {{stop_.get(), POLLIN}, {tables.get(), POLLIN}, {addresses.get(), POLLIN}}};
    (void)Poll(fds, retry);
    if (fds[0].revents != 0) return;
    lost_table |= fds[1].revents != 0 && MayHaveLostTable(tables);
    changed |= fds[2].revents != 0;
    while (recv(addresses.get(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) {
    }
    if (retry != kNoDeadline && Clock::now() < retry) continue;
    Result<> done = lost_table ? table_.Install() : Result<>();
    if (done && std::exchange(lost_table, false))
      LogWarning("something removed the nftables table ip ramet; it is back");
    if (done && changed) done = Connect();
    changed = changed && !done;
    if (!done) LogWarning("guests' uplink: ", done.error().message);
    retry = done ? kNoDeadline : After(std::chrono::seconds(1));
  }
}

}  // namespace ramet::husk
