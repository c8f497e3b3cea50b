#include "shim/husk/network/netfilter.h"

#include "shim/husk/network/netlink.h"

// These must follow the C library's headers, or both would define the same types.
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/netfilter/nfnetlink_log.h>

namespace ramet::husk {
namespace {

using netlink::Check, netlink::Connect, netlink::Owned;

// The value of an attribute that is nested two levels deep, in network byte order, or 0 if it is
// missing.
template <typename T>
T Nested(nlattr* tuple, int outer, int inner) {
  const auto child = [](nlattr* parent, int type) {
    if (parent == nullptr) return parent;
    return nla_find(static_cast<nlattr*>(nla_data(parent)), nla_len(parent), type);
  };
  T value = 0;
  if (const nlattr* found = child(child(tuple, outer), inner))
    nla_memcpy(&value, found, sizeof value);
  return value;
}

Owned<nl_msg> ConntrackRequest(int type, int flags) {
  return netlink::Message(NFNL_SUBSYS_CTNETLINK << 8 | type, flags, nfgenmsg{AF_INET});
}

}  // namespace

Result<> DeleteFlows(const std::function<bool(const Flow&)>& should_delete) {
  const Owned<nl_sock> reader = TRY(Connect(NETLINK_NETFILTER));
  const Owned<nl_sock> writer = TRY(Connect(NETLINK_NETFILTER));
  Result<> result;
  const auto read = [&](nlmsghdr* entry) {
    nlattr* tuple = nlmsg_find_attr(entry, sizeof(nfgenmsg), CTA_TUPLE_ORIG);
    if (tuple == nullptr ||
        !should_delete(
            {.source = ntohl(Nested<uint32_t>(tuple, CTA_TUPLE_IP, CTA_IP_V4_SRC)),
             .destination = ntohl(Nested<uint32_t>(tuple, CTA_TUPLE_IP, CTA_IP_V4_DST)),
             .protocol = Nested<uint8_t>(tuple, CTA_TUPLE_PROTO, CTA_PROTO_NUM),
             .source_port = ntohs(Nested<uint16_t>(tuple, CTA_TUPLE_PROTO, CTA_PROTO_SRC_PORT)),
             .port = ntohs(Nested<uint16_t>(tuple, CTA_TUPLE_PROTO, CTA_PROTO_DST_PORT))})) {
      return;
    }
    Owned<nl_msg> request = ConntrackRequest(IPCTNL_MSG_CT_DELETE, 0);
    // Without its tuple, the request would empty the node's whole table.
    int status = nla_put(request.get(), tuple->nla_type, nla_len(tuple), nla_data(tuple));
    if (const nlattr* zone = nlmsg_find_attr(entry, sizeof(nfgenmsg), CTA_ZONE)) {
      nla_put_u16(request.get(), CTA_ZONE, nla_get_u16(zone));
    }
    if (status == 0) status = nl_send_sync(writer.get(), request.release());
    if (status < 0 && status != -NLE_OBJ_NOTFOUND) result = Check(status, "forget a connection");
  };
  TRY(netlink::Ask(reader.get(), ConntrackRequest(IPCTNL_MSG_CT_GET, NLM_F_DUMP), read)
          .In("list tracked connections"));
  return result;
}

Result<Fd> OpenPacketLog(uint16_t group) {
  const Owned<nl_sock> socket = TRY(Connect(NETLINK_NETFILTER));
  Owned<nl_msg> request = netlink::Message(NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                           nfgenmsg{.res_id = htons(group)});
  nla_put_u8(request.get(), NFULA_CFG_CMD, NFULNL_CFG_CMD_BIND);
  TRY(Check(nl_send_sync(socket.get(), request.release()), "log packets, with nfnetlink_log"));
  return Duplicate(nl_socket_get_fd(socket.get()));
}

}  // namespace ramet::husk
