#include "guest-agent/system/identity/network.h"

#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

// These must follow the C library's headers, or both would define the same types.
#include <linux/inet_diag.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

constexpr int kLoopbackIndex = 1;

Netlink::Message LinkUp(int index) {
  return {RTM_SETLINK, 0,
          BytesOf(ifinfomsg{.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP})};
}

// An IPv6 socket that speaks IPv4 has the address in its last word, after ::ffff.
bool IsAddress(uint8_t family, std::span<const uint32_t, 4> words, uint32_t address) {
  if (family == AF_INET) return words[0] == address;
  return words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff) && words[3] == address;
}

std::string Attribute(uint16_t type, std::string_view value) {
  return Cat(BytesOf(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type}), value);
}

// Deletes the entries that have `address` as a source or a destination. The others are those of
// containers' connections with each other, whose translations must last.
Result<> ForgetTrackedConnections(uint32_t address) {
  if (!Exists("/sys/module/nf_conntrack")) return {};
  // The kernel's CTA_FILTER_F_CTA_IP_SRC and CTA_FILTER_F_CTA_IP_DST.
  constexpr uint32_t kBySource = 1, kByDestination = 2;
  const Netlink netfilter = TRY(Netlink::Open(NETLINK_NETFILTER));
  for (const auto& [tuple, flags] : {std::pair(CTA_TUPLE_ORIG, CTA_FILTER_ORIG_FLAGS),
                                     std::pair(CTA_TUPLE_REPLY, CTA_FILTER_REPLY_FLAGS)}) {
    for (const auto& [end, by] :
         {std::pair(CTA_IP_V4_SRC, kBySource), std::pair(CTA_IP_V4_DST, kByDestination)}) {
      Netlink::Message message(NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE, 0,
                               BytesOf(nfgenmsg{.nfgen_family = AF_INET, .version = 1}));
      message.Add(NLA_F_NESTED | tuple,
                  Attribute(NLA_F_NESTED | CTA_TUPLE_IP, Attribute(end, BytesOf(address))));
      TRY(netfilter.Call(message.Add(NLA_F_NESTED | CTA_FILTER, Attribute(flags, BytesOf(by)))));
    }
  }
  return {};
}

}  // namespace

Result<Network> Network::Create() {
  Network network;
  network.routes_ = TRY(Netlink::Open(NETLINK_ROUTE));
  network.sockets_ = TRY(Netlink::Open(NETLINK_SOCK_DIAG));
  TRY(network.routes_.Call(LinkUp(kLoopbackIndex)).In("bring up lo"));
  network.index_ = static_cast<int>(if_nametoindex("eth0"));
  if (network.index_ == 0) return Errno("find eth0");
  // The host carries no IPv6, and its timers would keep an idle guest awake.
  TRY(WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"));
  return network;
}

// With an interface's last address, the kernel drops its routes and neighbours.
Result<> Network::RemoveAddresses() {
  const ifaddrmsg any{.ifa_family = AF_INET, .ifa_index = static_cast<uint32_t>(index_)};
  for (;;) {
    Result<> removed = routes_.Call({RTM_DELADDR, 0, BytesOf(any)});
    if (removed) continue;
    if (removed.error().code == EADDRNOTAVAIL) return {};
    return removed;
  }
}

Result<> Network::SetAddress(const agent::Interface& interface) {
  old_address_ = std::exchange(address_, htonl(interface.address()));
  tables_flushed_ = false;
  TRY(RemoveAddresses().In("remove the old address"));
  tables_flushed_ = true;

  if (interface.mac().size() != ETH_ALEN) return Fail("the host sent no MAC address");
  TRY(routes_.Call(LinkUp(index_).Add(IFLA_ADDRESS, interface.mac())).In("set the MAC address"));

  const ifaddrmsg address{.ifa_family = AF_INET,
                          .ifa_prefixlen = static_cast<uint8_t>(interface.prefix_length()),
                          .ifa_index = static_cast<uint32_t>(index_)};
  TRY(routes_
          .Call(Netlink::Message(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, BytesOf(address))
                    .Add(IFA_LOCAL, BytesOf(address_)))
          .In("add the address"));

  const rtmsg route{.rtm_family = AF_INET,
                    .rtm_table = RT_TABLE_MAIN,
                    .rtm_protocol = RTPROT_STATIC,
                    .rtm_scope = RT_SCOPE_UNIVERSE,
                    .rtm_type = RTN_UNICAST};
  return routes_
      .Call(Netlink::Message(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, BytesOf(route))
                .Add(RTA_GATEWAY, BytesOf(htonl(interface.gateway()))))
      .In("add the default route");
}

Result<std::vector<inet_diag_sockid>> Network::FindSockets(const inet_diag_req_v2& request,
                                                           uint32_t address) const {
  std::vector<inet_diag_sockid> found;
  TRY(sockets_.Call({SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, BytesOf(request)}, [&](auto body) {
    inet_diag_msg socket{};
    body.copy(reinterpret_cast<char*>(&socket), sizeof socket);
    if (IsAddress(request.sdiag_family, socket.id.idiag_src, address) ||
        IsAddress(request.sdiag_family, socket.id.idiag_dst, address)) {
      found.push_back(socket.id);
    }
  }));
  return found;
}

Result<bool> Network::HasConnections() const {
  for (const uint8_t family : {AF_INET, AF_INET6}) {
    const inet_diag_req_v2 request{.sdiag_family = family,
                                   .sdiag_protocol = IPPROTO_TCP,
                                   .idiag_states = 1U << TCP_ESTABLISHED};
    for (const auto sockets = TRY(FindSockets(request, address_)); const auto& id : sockets) {
      if (!IsAddress(family, id.idiag_dst, address_)) return true;
    }
  }
  return false;
}

Result<> Network::AbortConnections(uint8_t family, uint8_t protocol) const {
  // A UDP socket that isn't connected is in TCP_CLOSE.
  inet_diag_req_v2 request{.sdiag_family = family,
                           .sdiag_protocol = protocol,
                           .idiag_states = (1U << (TCP_CLOSING + 1)) - 1};
  request.idiag_states &= ~(1U << TCP_LISTEN | 1U << TCP_CLOSE | 1U << TCP_TIME_WAIT);
  for (const auto inherited = TRY(FindSockets(request, old_address_)); const auto& id : inherited) {
    request.id = id;
    Result<> aborted = sockets_.Call({SOCK_DESTROY, 0, BytesOf(request)});
    // It can have timed out since the dump, and a listener may then be found in its stead.
    if (!aborted && aborted.error().code != ENOENT && aborted.error().code != ESTALE)
      return aborted;
  }
  return {};
}

Result<> Network::FlushInheritedState() {
  // The old address is gone by now, so the resets for the peers have no route and go nowhere.
  if (old_address_ != 0) {
    for (const uint8_t family : {AF_INET, AF_INET6}) {
      for (const uint8_t protocol : {IPPROTO_TCP, IPPROTO_UDP}) {
        TRY(AbortConnections(family, protocol).In("abort the inherited connections"));
      }
    }
    TRY(ForgetTrackedConnections(old_address_).In("flush the connection tracker"));
  }
  if (!tables_flushed_) return Fail("the old address, with its routes and neighbours, remains");
  return {};
}

}  // namespace ramet::guest
