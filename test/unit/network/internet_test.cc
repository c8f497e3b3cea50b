// The internet's rule, deny rules, limits, what is said of them, and the node's own namespace.

#include "shim/husk/network/links.h"
#include "shim/husk/network/netlink.h"
#include "test/unit/network/fixture.h"

// These must follow the C library's headers, or both would define the same types.
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

namespace ramet::husk {
namespace {

TEST_F(NetworksTest, TheInternetOpensOnceTheClusterIsKnownAndFollowsIt) {
  const auto guest = Start({{"*"}});
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 80)), kRefused);
  Tell({"198.51.100.8/30", "198.51.100.12/30"});
  EXPECT_EQ(Resolve(*guest, "any.test"), kServer);
  EXPECT_EQ(Resolve(*guest, "any.test", kServer), kServer);
  const Pair kept = Dial(*guest, kServer), cut = Dial(*guest, kOther);
  const Fd on_node = node_.Listen(SOCK_STREAM, INADDR_ANY, 80);
  for (const Address address : {kNode, kCluster, kPrivate, kBlocked})
    EXPECT_EQ(ErrorOf(guest->Connect(address, 80)), kRefused) << FormatAddress(address);
  for (const char* name : {"node.x.test", "cluster.x.test", "private.x.test", "blocked.x.test"})
    EXPECT_EQ(Resolve(*guest, name), 0U) << name;

  // A node with a public address joins, and later leaves.
  Tell({"198.51.100.2", "198.51.100.3", "198.51.100.8/29"});
  EXPECT_EQ(Receive(cut.client), kReset);
  EXPECT_EQ(Resolve(*guest, "other.x.test"), 0U);
  ExpectAlive(kept);
  const uint32_t slot = guest->network->slot();
  StopHusk({guest.get()});
  StartHusk();
  guest->network = Must(networks_->Adopt(slot, Allowing({{"*"}})));
  ExpectAlive(kept);
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 80)), kRefused);
  Tell({"198.51.100.3", "198.51.100.8/29"});
  Tell({"198.51.100.3"});
  ExpectAlive(Dial(*guest, kOther));
}

TEST_F(NetworksTest, AnAddressThatTheNodeGetsLaterIsClosedToo) {
  Tell({});
  const auto guest = Start({{"*"}});
  node_.Run("ip address add 198.51.100.2/32 dev up0");
  EXPECT_TRUE(RetryUntil(After(10s), {20ms}, [&] { return Resolve(*guest, "other.x.test") == 0; }));
  EXPECT_THAT(AmongGuests("nft list set inet ramet node"), HasSubstr("198.51.100.2"));
}

TEST_F(NetworksTest, ADenyRuleWinsAndCutsWhatIsOpen) {
  Tell({});
  const auto guest = Start({{"*"}, {"198.51.100.0/24"}});
  const Pair by_name = Dial(*guest, Resolve(*guest, "other.x.test")), kept = Dial(*guest, kServer);
  Must(guest->network->Configure(
      Allowing({{"*"}, {"198.51.100.0/24"}},
               {{"other.x.test"}, {"target.test"}, {"198.51.100.1/32", {25}}})));
  EXPECT_EQ(Receive(by_name.client), kReset);
  ExpectAlive(kept);
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 25)), kRefused);
  EXPECT_THAT(Refusal(*guest, Resolve(*guest, "other.x.test")), HasSubstr("a deny rule lists it"));
  EXPECT_EQ(Resolve(*guest, "alias.x.test"), 0U);

  // To know its address is no help.
  const Pair direct = Dial(*guest, kOther);
  Send(direct.client, "GET / HTTP/1.1\r\nHost: other.x.test\r\n\r\n");
  EXPECT_THAT(Receive(direct.client), HasSubstr("a deny rule lists it"));
  EXPECT_EQ(Receive(direct.server), kReset);
  ExpectAlive(Dial(*guest, kOther));
}

TEST_F(NetworksTest, ALimitNarrowsTheRulesOfGuestsThatRun) {
  Tell({});
  const auto guest = Start({{"*"}});
  const Pair cut = Dial(*guest, kServer);
  Tell({}, "*.x.test:80");
  EXPECT_EQ(Receive(cut.client), kReset);
  ExpectAlive(Dial(*guest, Resolve(*guest, "a.x.test")));
  EXPECT_EQ(Resolve(*guest, "private.x.test"), 0U);
  EXPECT_THAT(Refusal(*guest, Resolve(*guest, "a.test")), HasSubstr("the namespace's limit"));
  EXPECT_THAT(DecisionsOf(*guest, "dns a.test"), HasSubstr("dns a.test:0 the namespace's limit"));
}

TEST_F(NetworksTest, EachRefusalIsListedWithTheRuleThatWouldAllowIt) {
  Tell({});
  const auto guest = Start({{"*.x.test", {80}}, {"198.51.100.1/32"}}), neighbour = Start({});
  ExpectAlive(Dial(*guest, kServer));
  Resolve(*guest, "a.test");
  Resolve(*guest, "cluster.x.test");
  EXPECT_FALSE(guest->Connect(Resolve(*guest, "b.x.test"), 25));
  EXPECT_FALSE(guest->Connect(kBlocked, 80));
  EXPECT_FALSE(guest->Connect(kOther, 25));
  const std::string lines = DecisionsOf(*guest, "198.51.100.2");
  for (const char* line :
       {"allowed tcp @198.51.100.1:80", "refused dns a.test:0 no rule allows it {host: a.test}",
        "cluster.x.test@10.96.0.1:0 10.96.0.1 is private, or in the cluster {cidr: 10.96.0.1/32}",
        "refused tcp b.x.test:25 no rule allows it {host: b.x.test, ports: [25]}",
        "@203.0.113.1:80 203.0.113.1 is closed to every sandbox \n",
        "@198.51.100.2:25 no rule allows it {cidr: 198.51.100.2/32, ports: [25]}"}) {
    EXPECT_THAT(lines, HasSubstr(line));
  }
  EXPECT_EQ(DecisionsOf(*neighbour, ""), "");
  for (int i = 0; i < 300; ++i) Resolve(*guest, Cat(i, ".test"));
  EXPECT_LT(guest->network->decisions().decisions_size(), 140);
  EXPECT_GE(networks_->Usage().decisions(Decision::REFUSED), 305);
}

TEST_F(NetworksTest, ARefusedHttpRequestIsToldWhyAndNothingLeaves) {
  Tell({});
  const auto guest = Start({{"198.51.100.1/32", {25}}});
  const Address name = Resolve(*guest, "a.test");
  EXPECT_THAT(Refusal(*guest, name), AllOf(kForbidden, HasSubstr("{host: a.test, ports: [80]}")));
  EXPECT_THAT(Refusal(*guest, kServer),
              AllOf(kForbidden, HasSubstr("{cidr: 198.51.100.1/32, ports: [80]}")));
  EXPECT_EQ(ErrorOf(guest->Connect(name, 25)), kRefused);
  EXPECT_EQ(Resolve(*guest, "word"), 0U);
  for (const Address address : {kNode, kCluster, kPrivate, kBlocked})
    EXPECT_EQ(Refusal(*guest, address), kRefused) << FormatAddress(address);
  EXPECT_EQ(queries_, 0);

  Must(guest->network->Configure(Allowing({{"*"}}, {{"198.51.100.1/32"}})));
  EXPECT_THAT(Refusal(*guest, kServer), HasSubstr("a deny rule lists it"));
  EXPECT_TRUE(ProxyComesToHold(0));
}

// As Cilium's program does, on every device that the node has a route for.
TEST_F(NetworksTest, AProgramOnTheNodesDevicesGetsNoRefusedPacket) {
  const auto guest = Start({{"198.51.100.1/32"}});
  EXPECT_THAT(node_.Run("ip route show table all"), Not(HasSubstr("100.127.")));
  node_.Run("ip link add seen type veth peer name watched");
  node_.Run("ip link set seen up");
  node_.Run("ip link set watched up");
  for (const Link& link : Must(ListLinks())) {
    if (link.addresses.empty() || link.name == "lo" || link.name == "up0") continue;
    node_.Run(Cat("tc qdisc add dev ", link.name, " ingress"));
    node_.Run(Cat("tc filter add dev ", link.name,
                  " ingress protocol ip u32 match u32 0 0 action mirred egress redirect dev seen"));
  }
  const auto redirected = [&] {
    return node_.Run("tc -s filter show dev ramet0 ingress").find("Sent 0 bytes") ==
           std::string::npos;
  };
  for (const Address address : {kNode, kOther, kCluster})
    EXPECT_EQ(ErrorOf(guest->Connect(address, 30080)), kRefused);
  EXPECT_FALSE(redirected());
  Send(Must(guest->Connect(kServer, 9, SOCK_DGRAM)), "allowed");
  EXPECT_TRUE(RetryUntil(After(10s), {20ms}, redirected));
}

TEST_F(NetworksTest, ASetThatThisNftCannotReadStopsNothing) {
  node_.Run("nft add table ip later");
  // Its note says that its key is of a kind of expression which this version has no reader for.
  const std::string note("\3\10\0\4\4\0\0\0\1\0", 10);
  const auto socket = Must(netlink::Connect(NETLINK_NETFILTER));
  const auto set = netlink::Message(NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWSET,
                                    NLM_F_REQUEST | NLM_F_CREATE, nfgenmsg{AF_INET});
  nla_put_string(set.get(), NFTA_SET_TABLE, "later");
  nla_put_string(set.get(), NFTA_SET_NAME, "set");
  for (const int field : {NFTA_SET_KEY_LEN, NFTA_SET_ID}) nla_put_u32(set.get(), field, htonl(4));
  nla_put(set.get(), NFTA_SET_USERDATA, note.size(), note.data());
  const nfgenmsg of_tables{.res_id = htons(NFNL_SUBSYS_NFTABLES)};
  const auto begin = netlink::Message(NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST, of_tables);
  const auto end = netlink::Message(NFNL_MSG_BATCH_END, NLM_F_REQUEST, of_tables);
  std::string batch;
  for (const nlmsghdr* each : {nlmsg_hdr(begin.get()), nlmsg_hdr(set.get()), nlmsg_hdr(end.get())})
    batch.append(reinterpret_cast<const char*>(each), each->nlmsg_len);
  nl_sendto(socket.get(), batch.data(), batch.size());
  ASSERT_FALSE(RunProgram({.argv = {"nft", "list", "ruleset"}}, After(60s)));

  StopHusk({});
  StartHusk();
  ExpectAlive(Dial(*Start({{"198.51.100.1/32"}}), kServer));
}

TEST_F(NetworksTest, ATapInTheNodesNamespaceIsMovedInWithItsConnections) {
  // As release 0.1.0 left a node.
  Must(networks_->Remove());
  StopHusk({});
  struct Released : Network {
    uint32_t slot() const override { return 3; }
    agent::Interface interface() const override {
      agent::Interface made;
      made.set_address(Ip("100.127.0.14"));
      made.set_gateway(Ip("100.127.0.13"));
      return made;
    }
    Fd TakeTap() override { return Must(MakeTap("ramet-tap3")); }
    Result<> Configure(const proxy::Guest&) override { return {}; }
    Decisions decisions() const override { return {}; }
    void Record(const Decision&) override {}
    Result<> SetDeadline(Deadline) override { return {}; }
    Result<Fd> Connect(uint16_t) const override { return Fd(); }
  };
  Guest guest(std::make_unique<Released>());
  Must(BringUp("ramet-tap3", guest.interface.gateway()));
  node_.Run(
      "nft table inet ramet { chain c { type nat hook postrouting priority 95 ; masquerade ; } ; "
      "}");
  const Pair server_first = Dial(guest, kServer), guest_first = Dial(guest, kServer);

  StartHusk();
  EXPECT_EQ(node_.Run("nft list tables"), "table ip ramet\n");
  guest.network = Must(networks_->Adopt(3, Allowing({{"198.51.100.1/32"}, {"a.test"}})));
  ExpectAlive(server_first);
  Send(guest_first.client, "still");
  EXPECT_EQ(Receive(guest_first.server), "still");
  ExpectAlive(Dial(guest, kServer));
  ExpectAlive(Dial(guest, Resolve(guest, "a.test")));
  EXPECT_THAT(Refusal(guest, kOther), kForbidden);
}

}  // namespace
}  // namespace ramet::husk
