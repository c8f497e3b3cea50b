#include "shim/husk/network/links.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/if_tun.h>
#include <linux/ip.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/qdisc.h>
#include <sys/ioctl.h>

#include "shim/husk/network/netlink.h"

// This must follow the C library's headers, or both would define the same types.
#include <linux/if.h>

namespace ramet::husk {
namespace {

using netlink::Check, netlink::Owned;

constexpr int kVirtioNetHeaderBytes = 12;

// A link as it is now, and a socket to change it with.
struct FoundLink {
  Owned<nl_sock> socket;
  Owned<rtnl_link> link;
};

Result<FoundLink> FindLink(const std::string& name) {
  Owned<nl_sock> socket = TRY(netlink::Connect(NETLINK_ROUTE));
  rtnl_link* link = nullptr;
  TRY(Check(rtnl_link_get_kernel(socket.get(), 0, name.c_str(), &link), "find " + name));
  return FoundLink{std::move(socket), {link, rtnl_link_put}};
}

Result<> Change(const FoundLink& found, const std::function<void(rtnl_link*)>& describe) {
  const Owned<rtnl_link> which(rtnl_link_alloc(), rtnl_link_put);
  rtnl_link_set_ifindex(which.get(), rtnl_link_get_ifindex(found.link.get()));
  const Owned<rtnl_link> change(rtnl_link_alloc(), rtnl_link_put);
  describe(change.get());
  return Check(rtnl_link_change(found.socket.get(), which.get(), change.get(), 0),
               Cat("change ", rtnl_link_get_name(found.link.get())));
}

// Removes the default qdisc, which would cost memory for each tap. A tap has a queue of its own.
Result<> RemoveQueue(nl_sock* socket, int index) {
  const Owned<rtnl_qdisc> qdisc(rtnl_qdisc_alloc(), rtnl_qdisc_put);
  rtnl_tc_set_ifindex(TC_CAST(qdisc.get()), index);
  rtnl_tc_set_parent(TC_CAST(qdisc.get()), TC_H_ROOT);
  rtnl_tc_set_kind(TC_CAST(qdisc.get()), "noqueue");
  return Check(rtnl_qdisc_add(socket, qdisc.get(), NLM_F_CREATE | NLM_F_REPLACE), "set its queue");
}

Result<> AddAddress(nl_sock* socket, int index, Address own, Scope scope) {
  const uint32_t bytes = htonl(own);
  const Owned<nl_addr> local(nl_addr_build(AF_INET, &bytes, sizeof bytes), nl_addr_put);
  nl_addr_set_prefixlen(local.get(), 30);
  const Owned<rtnl_addr> address(rtnl_addr_alloc(), rtnl_addr_put);
  rtnl_addr_set_ifindex(address.get(), index);
  rtnl_addr_set_local(address.get(), local.get());
  rtnl_addr_set_scope(address.get(), scope == Scope::kLink ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE);
  return Check(rtnl_addr_add(socket, address.get(), NLM_F_REPLACE), "set its address");
}

Result<> SetMac(const FoundLink& found, Address address) {
  const std::string bytes = MacOf(address);
  const Owned<nl_addr> mac(nl_addr_build(AF_LLC, bytes.data(), bytes.size()), nl_addr_put);
  return Change(found, [&](rtnl_link* change) {
    rtnl_link_set_addr(change, mac.get());
    // ARP only within the /30, or a guest could fill the node's table of neighbours.
    rtnl_link_inet_set_conf(change, IPV4_DEVCONF_ARP_IGNORE, 2);
    rtnl_link_inet_set_conf(change, IPV4_DEVCONF_ACCEPT_SOURCE_ROUTE, 0);
  });
}

}  // namespace

Result<std::vector<Link>> ListLinks() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) < 0) return Errno("list the node's addresses");
  const Owned<ifaddrs> all(first, freeifaddrs);
  std::vector<Link> links;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (links.empty() || links.back().name != each->ifa_name) links.push_back({each->ifa_name});
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    links.back().addresses.push_back(
        ntohl(reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr.s_addr));
  }
  return links;
}

bool HasLink(const std::string& name) { return !!FindLink(name); }

Result<bool> IsUp(const std::string& name) {
  return (rtnl_link_get_flags(TRY(FindLink(name)).link.get()) & IFF_UP) != 0;
}

Result<Fd> MakeTap(const std::string& name) {
  Fd tap = TRY(Open("/dev/net/tun", O_RDWR | O_NONBLOCK));
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = static_cast<short>(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
  if (ioctl(tap.get(), TUNSETIFF, &request) < 0) return Errno("create it");
  if (ioctl(tap.get(), TUNSETVNETHDRSZ, &kVirtioNetHeaderBytes) < 0) return Errno("set its header");
  return tap;
}

Result<> MakeVethPair(const std::string& name, const std::string& peer, int peer_namespace) {
  const Owned<nl_sock> socket = TRY(netlink::Connect(NETLINK_ROUTE));
  const Owned<rtnl_link> near(rtnl_link_veth_alloc(), rtnl_link_put);
  const Owned<rtnl_link> far(rtnl_link_veth_get_peer(near.get()), rtnl_link_put);
  rtnl_link_set_name(near.get(), name.c_str());
  rtnl_link_set_name(far.get(), peer.c_str());
  rtnl_link_set_ns_fd(far.get(), peer_namespace);
  return Check(rtnl_link_add(socket.get(), near.get(), NLM_F_CREATE | NLM_F_EXCL), "make " + name);
}

Result<> BringUp(const std::string& name, Address address, Scope scope) {
  const FoundLink found = TRY(FindLink(name));
  if ((rtnl_link_get_flags(found.link.get()) & IFF_UP) != 0) return {};
  if (const int index = rtnl_link_get_ifindex(found.link.get()); address != 0) {
    TRY(RemoveQueue(found.socket.get(), index));
    TRY(AddAddress(found.socket.get(), index, address, scope));
    TRY(SetMac(found, address));
  }
  return Change(found, [](rtnl_link* change) { rtnl_link_set_flags(change, IFF_UP); });
}

Result<> MoveLink(const std::string& name, int to_namespace) {
  return Change(TRY(FindLink(name)),
                [&](rtnl_link* change) { rtnl_link_set_ns_fd(change, to_namespace); });
}

Result<> DeleteLink(const std::string& name) {
  const Result<FoundLink> found = FindLink(name);
  if (!found) return {};
  return Check(rtnl_link_delete(found->socket.get(), found->link.get()), "delete " + name);
}

Result<> SetRoute(Cidr to, Address via) {
  const Owned<nl_sock> socket = TRY(netlink::Connect(NETLINK_ROUTE));
  Owned<nl_msg> request = netlink::Message(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
                                           rtmsg{.rtm_family = AF_INET,
                                                 .rtm_dst_len = static_cast<uint8_t>(to.length),
                                                 .rtm_table = RT_TABLE_MAIN,
                                                 .rtm_protocol = RTPROT_STATIC,
                                                 .rtm_type = RTN_UNICAST});
  nla_put_u32(request.get(), RTA_DST, htonl(to.base));
  nla_put_u32(request.get(), RTA_GATEWAY, htonl(via));
  return Check(nl_send_sync(socket.get(), request.release()), "add a route to " + to.Format());
}

}  // namespace ramet::husk
