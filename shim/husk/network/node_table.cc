#include "shim/husk/network/node_table.h"

#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <netinet/tcp.h>

#include <array>

#include "shim/husk/network/netlink.h"

// These must follow the C library's headers, or both would define the same types.
#include <linux/ip.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

namespace ramet::husk {
namespace {

constexpr const char* kTable = "ramet";
// ICMP's code for what an administrator has closed.
constexpr uint8_t kProhibited = 13;

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Each method adds a test or an action, as the words of an nft rule do.
class NftRule {
 public:
  explicit NftRule(const char* chain) {
    nftnl_rule_set_str(rule_.get(), NFTNL_RULE_TABLE, kTable);
    nftnl_rule_set_str(rule_.get(), NFTNL_RULE_CHAIN, chain);
  }

  nftnl_rule* get() const { return rule_.get(); }

  NftRule& From(const std::string& link) { return Meta(NFT_META_IIFNAME).Is(link + '\0'); }
  NftRule& From(Address source) {
    return Load(NFT_PAYLOAD_NETWORK_HEADER, offsetof(iphdr, saddr), 4).Is(BytesOf(htonl(source)));
  }
  NftRule& To(Cidr range) {
    return Load(NFT_PAYLOAD_NETWORK_HEADER, offsetof(iphdr, daddr), 4)
        .Masked(BytesOf(htonl(~(range.size() - 1))))
        .Is(BytesOf(htonl(range.base)));
  }
  NftRule& ToNode() {
    Add("fib", {{NFTNL_EXPR_FIB_DREG, NFT_REG_1},
                {NFTNL_EXPR_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE},
                {NFTNL_EXPR_FIB_FLAGS, NFTA_FIB_F_DADDR}});
    return Is(BytesOf<uint32_t>(RTN_LOCAL));
  }
  NftRule& OfUser(uid_t uid) { return Meta(NFT_META_SKUID).Is(BytesOf(uid)); }
  NftRule& New() {
    Add("ct", {{NFTNL_EXPR_CT_DREG, NFT_REG_1}, {NFTNL_EXPR_CT_KEY, NFT_CT_STATE}});
    return Is(BytesOf<uint32_t>(NF_CT_STATE_BIT(IP_CT_NEW)));
  }
  NftRule& Tcp() { return Meta(NFT_META_L4PROTO).Is(BytesOf<uint8_t>(IPPROTO_TCP)); }
  NftRule& NotToPort(uint16_t port) {
    return Load(NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(tcphdr, th_dport), 2)
        .Is(BytesOf(htons(port)), NFT_CMP_NEQ);
  }

  NftRule& Jump(const char* chain) {
    nftnl_expr* verdict = Add(
        "immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT}, {NFTNL_EXPR_IMM_VERDICT, NFT_JUMP}});
    nftnl_expr_set_str(verdict, NFTNL_EXPR_IMM_CHAIN, chain);
    return *this;
  }
  NftRule& Reject(uint32_t type, uint8_t code) {
    nftnl_expr_set_u8(Add("reject", {{NFTNL_EXPR_REJECT_TYPE, type}}), NFTNL_EXPR_REJECT_CODE,
                      code);
    return *this;
  }
  NftRule& Masquerade() {
    Add("masq", {});
    return *this;
  }
  // To what the route out can carry.
  NftRule& ClampSegmentSize() {
    Add("rt", {{NFTNL_EXPR_RT_DREG, NFT_REG_1}, {NFTNL_EXPR_RT_KEY, NFT_RT_TCPMSS}});
    Add("byteorder", {{NFTNL_EXPR_BYTEORDER_SREG, NFT_REG_1},
                      {NFTNL_EXPR_BYTEORDER_DREG, NFT_REG_1},
                      {NFTNL_EXPR_BYTEORDER_OP, NFT_BYTEORDER_HTON},
                      {NFTNL_EXPR_BYTEORDER_LEN, 2},
                      {NFTNL_EXPR_BYTEORDER_SIZE, 2}});
    nftnl_expr* option = Add("exthdr", {{NFTNL_EXPR_EXTHDR_SREG, NFT_REG_1},
                                        {NFTNL_EXPR_EXTHDR_OP, NFT_EXTHDR_OP_TCPOPT},
                                        {NFTNL_EXPR_EXTHDR_OFFSET, 2},
                                        {NFTNL_EXPR_EXTHDR_LEN, 2}});
    nftnl_expr_set_u8(option, NFTNL_EXPR_EXTHDR_TYPE, TCPOPT_MAXSEG);
    return *this;
  }

 private:
  nftnl_expr* Add(const char* kind, std::initializer_list<std::pair<uint16_t, uint32_t>> numbers) {
    nftnl_expr* expression = nftnl_expr_alloc(kind);
    for (const auto& [field, number] : numbers) nftnl_expr_set_u32(expression, field, number);
    nftnl_rule_add_expr(rule_.get(), expression);
    return expression;
  }
  NftRule& Meta(uint32_t key) {
    Add("meta", {{NFTNL_EXPR_META_DREG, NFT_REG_1}, {NFTNL_EXPR_META_KEY, key}});
    return *this;
  }
  NftRule& Load(uint32_t header, uint32_t offset, uint32_t size) {
    Add("payload", {{NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1},
                    {NFTNL_EXPR_PAYLOAD_BASE, header},
                    {NFTNL_EXPR_PAYLOAD_OFFSET, offset},
                    {NFTNL_EXPR_PAYLOAD_LEN, size}});
    return *this;
  }
  NftRule& Masked(const std::string& mask) {
    nftnl_expr* masked = Add("bitwise", {{NFTNL_EXPR_BITWISE_SREG, NFT_REG_1},
                                         {NFTNL_EXPR_BITWISE_DREG, NFT_REG_1},
                                         {NFTNL_EXPR_BITWISE_LEN, mask.size()}});
    nftnl_expr_set(masked, NFTNL_EXPR_BITWISE_MASK, mask.data(), mask.size());
    nftnl_expr_set(masked, NFTNL_EXPR_BITWISE_XOR, std::string(mask.size(), 0).data(), mask.size());
    return *this;
  }
  NftRule& Is(const std::string& bytes, uint32_t test = NFT_CMP_EQ) {
    nftnl_expr_set(Add("cmp", {{NFTNL_EXPR_CMP_SREG, NFT_REG_1}, {NFTNL_EXPR_CMP_OP, test}}),
                   NFTNL_EXPR_CMP_DATA, bytes.data(), bytes.size());
    return *this;
  }

  const std::unique_ptr<nftnl_rule, decltype(&nftnl_rule_free)> rule_{nftnl_rule_alloc(),
                                                                      nftnl_rule_free};
};

// It begins by deleting the table.
class Transaction {
 public:
  explicit Transaction(int family) : family_(family) {
    Mark(NFNL_MSG_BATCH_BEGIN);
    Table(NFT_MSG_NEWTABLE);
    Table(NFT_MSG_DELTABLE);
  }

  void Table(int verb) {
    const std::unique_ptr<nftnl_table, decltype(&nftnl_table_free)> table(nftnl_table_alloc(),
                                                                          nftnl_table_free);
    nftnl_table_set_str(table.get(), NFTNL_TABLE_NAME, kTable);
    Append(verb, [&](nlmsghdr* message) { nftnl_table_nlmsg_build_payload(message, table.get()); });
  }

  // Without a `type` it is only jumped to.
  void Chain(const char* name, const char* type = nullptr, uint32_t hook = 0, int priority = 0) {
    const std::unique_ptr<nftnl_chain, decltype(&nftnl_chain_free)> chain(nftnl_chain_alloc(),
                                                                          nftnl_chain_free);
    nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TABLE, kTable);
    nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_NAME, name);
    if (type != nullptr) {
      nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TYPE, type);
      nftnl_chain_set_u32(chain.get(), NFTNL_CHAIN_HOOKNUM, hook);
      nftnl_chain_set_s32(chain.get(), NFTNL_CHAIN_PRIO, priority);
    }
    Append(NFT_MSG_NEWCHAIN,
           [&](nlmsghdr* message) { nftnl_chain_nlmsg_build_payload(message, chain.get()); });
  }

  void Add(const NftRule& rule) {
    Append(NFT_MSG_NEWRULE,
           [&](nlmsghdr* message) { nftnl_rule_nlmsg_build_payload(message, rule.get()); });
  }

  Result<> Commit() {
    Mark(NFNL_MSG_BATCH_END);
    const netlink::Owned<nl_sock> socket = TRY(netlink::Connect(NETLINK_NETFILTER));
    nl_socket_disable_seq_check(socket.get());
    nl_socket_set_buffer_size(socket.get(), 0, static_cast<int>(batch_.size()));
    TRY(netlink::Check(nl_sendto(socket.get(), batch_.data(), batch_.size()), "change nftables"));
    // The kernel has dealt with it by now, and answers only what has failed.
    if (!Poll(nl_socket_get_fd(socket.get()), POLLIN, Clock::now())) return {};
    return netlink::Check(nl_recvmsgs_default(socket.get()), "change the node's nftables");
  }

 private:
  void Mark(uint16_t type) {
    batch_ += BytesOf(nlmsghdr{NLMSG_LENGTH(sizeof(nfgenmsg)), type, NLM_F_REQUEST}) +
              BytesOf(nfgenmsg{.res_id = htons(NFNL_SUBSYS_NFTABLES)});
  }

  void Append(int verb, const std::function<void(nlmsghdr*)>& fill) {
    alignas(nlmsghdr) std::array<char, 4096> buffer{};
    const int flags = verb == NFT_MSG_DELTABLE ? 0 : NLM_F_CREATE | NLM_F_APPEND;
    nlmsghdr* message = nftnl_nlmsg_build_hdr(buffer.data(), verb, family_, flags, 0);
    fill(message);
    batch_.append(buffer.data(), NLMSG_ALIGN(message->nlmsg_len));
  }

  const int family_;
  std::string batch_;
};

}  // namespace

Result<> NodeTable::Install() const {
  Transaction change(NFPROTO_IPV4);
  change.Table(NFT_MSG_NEWTABLE);

  change.Chain("refuse");
  change.Add(NftRule("refuse").Tcp().Reject(NFT_REJECT_TCP_RST, 0));
  change.Add(NftRule("refuse").Reject(NFT_REJECT_ICMP_UNREACH, kProhibited));
  change.Chain("closed");
  change.Add(NftRule("closed").ToNode().Jump("refuse"));
  for (const Cidr& range : closed) change.Add(NftRule("closed").To(range).Jump("refuse"));

  // After IPVS has taken what is for a Service.
  change.Chain("input", "filter", NF_INET_LOCAL_IN, 200);
  change.Add(NftRule("input").From(link).Jump("refuse"));
  change.Chain("forward", "filter", NF_INET_FORWARD, -10);
  change.Add(NftRule("forward").From(link).New().Jump("closed"));
  change.Add(NftRule("forward").From(link).New().Tcp().ClampSegmentSize());
  // What IPVS sends on, and the proxy's connections but those to a name server.
  change.Chain("output", "filter", NF_INET_LOCAL_OUT, 10);
  change.Add(NftRule("output").From(source).New().Jump("closed"));
  change.Add(NftRule("output").New().OfUser(proxy_uid).Tcp().NotToPort(53).Jump("closed"));

  change.Chain("disguise", "nat", NF_INET_POST_ROUTING, 95);
  change.Add(NftRule("disguise").From(source).Masquerade());
  return change.Commit();
}

Result<> NodeTable::Delete(int family) { return Transaction(family).Commit(); }

Result<Fd> WatchNftables() { return netlink::Subscribe(NETLINK_NETFILTER, NFNLGRP_NFTABLES); }

bool MayHaveLostTable(const Fd& watch) {
  bool lost = false;
  alignas(nlmsghdr) std::array<char, 16384> buffer;
  for (;;) {
    auto left = static_cast<int>(recv(watch.get(), buffer.data(), buffer.size(), MSG_DONTWAIT));
    if (left < 0 && errno != ENOBUFS) return lost;
    // The kernel drops notices that aren't read in time.
    lost |= left < 0;
    for (auto* notice = reinterpret_cast<nlmsghdr*>(buffer.data()); nlmsg_ok(notice, left) != 0;
         notice = nlmsg_next(notice, &left)) {
      const int type = NFNL_MSG_TYPE(notice->nlmsg_type);
      if (type != NFT_MSG_DELTABLE && type != NFT_MSG_NEWTABLE) continue;
      const nlattr* name = nlmsg_find_attr(notice, sizeof(nfgenmsg), NFTA_TABLE_NAME);
      if (static_cast<nfgenmsg*>(nlmsg_data(notice))->nfgen_family == NFPROTO_IPV4 &&
          name != nullptr && nla_strcmp(name, kTable) == 0) {
        lost = type == NFT_MSG_DELTABLE;
      }
    }
  }
}

}  // namespace ramet::husk
