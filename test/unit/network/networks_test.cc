#include <netinet/tcp.h>

#include <atomic>
#include <bit>
#include <map>

#include "lib/base/thread.h"
#include "shim/husk/network/dns_tls_http.h"
#include "shim/husk/network/netlink.h"
#include "test/unit/network/world.h"

namespace ramet::husk {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kRefused = "connect: Connection refused";
constexpr const char* kReset = "receive: Connection reset by peer";
const Address kNode = Ip("192.0.2.2");
const Address kServer = Ip("198.51.100.1");
const Address kOther = Ip("198.51.100.2");
const Address kCluster = Ip("10.96.0.1");
const Address kBlocked = Ip("203.0.113.1");

// A node, and one other machine that has every server's address and a DNS server.
class NetworksTest : public testing::Test {
 protected:
  void SetUp() override {
    node_.Run("ip link add up0 type veth peer name down0 netns " + outside_.path());
    node_.Run("ip address add 192.0.2.2/24 dev up0");
    node_.Run("ip link set up0 up");
    outside_.Run("ip link set down0 up");
    for (const Address address : {kNode - 1, kServer, kOther, kCluster, kBlocked}) {
      outside_.Run(Cat("ip address add ", FormatAddress(address), "/24 dev down0"));
    }
    node_.Run("ip route add default via 192.0.2.1");
    web_ = outside_.Listen(SOCK_STREAM, INADDR_ANY, 80);
    mail_ = outside_.Listen(SOCK_STREAM, INADDR_ANY, 25);
    dns_thread_ = std::jthread(
        [this, dns = outside_.Listen(SOCK_DGRAM, kServer, 53)](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            if (!IsQuiet(dns)) AnswerQuery(dns);
          }
        });
    StartHusk();
  }

  void StartHusk() {
    networks_ = Must(Networks::Create({.guest_cidr = "100.127.0.0/26",
                                       .cluster_cidrs = {"10.96.0.0/12"},
                                       .blocked_cidrs = {"203.0.113.0/24"},
                                       .dns_server = "198.51.100.1:53"}));
  }

  // As if it were killed: the networks are never destroyed.
  void StopHusk(std::initializer_list<Guest*> guests) {
    // A husk that is killed runs no destructors. These stay reachable, so they count as no leak.
    static auto& abandoned = *new std::vector<Network*>;
    for (Guest* guest : guests) abandoned.push_back(guest->network.release());
    networks_.reset();
  }

  void AnswerQuery(const Fd& dns) {
    std::array<char, 512> packet{};
    sockaddr peer{};
    socklen_t size = sizeof peer;
    const size_t count = recvfrom(dns.get(), packet.data(), packet.size(), 0, &peer, &size);
    const DnsQuery query = ParseDnsQuery({packet.data(), count}).value();
    ++queries_;
    const std::map<std::string, Address> special{{"node.x.test", kNode},
                                                 {"cluster.x.test", kCluster},
                                                 {"blocked.x.test", kBlocked},
                                                 {"moving.x.test", moving_}};
    const std::string reply = DnsReply(
        query, DnsStatus::kOk, special.contains(query.name) ? special.at(query.name) : kServer);
    sendto(dns.get(), reply.data(), reply.size(), 0, &peer, size);
  }

  std::unique_ptr<Guest> Start(const std::vector<Rule>& rules) {
    auto guest = std::make_unique<Guest>(Must(networks_->Make()));
    Must(guest->network->SetEgress(Rules(rules)));
    return guest;
  }

  // 0 if there is no such name.
  static Address Resolve(const Guest& guest, const std::string& name, Address server = 0) {
    const Fd dns =
        Must(guest.Connect(server != 0 ? server : guest.interface.gateway(), 53, SOCK_DGRAM));
    Send(dns, DnsQuestion(name));
    const std::string reply = Receive(dns);
    if (!reply.starts_with("id")) throw std::runtime_error(reply);
    if ((reply[3] & 15) == 3) return 0;
    uint32_t address = 0;
    reply.copy(reinterpret_cast<char*>(&address), 4, reply.size() - 4);
    return ntohl(address);
  }

  struct Pair {
    Fd client;
    Fd server;
  };

  Pair Dial(const Guest& guest, Address address) const {
    return {Must(guest.Connect(address, 80)), Accept(web_)};
  }

  static void ExpectAlive(const Pair& pair) {
    Send(pair.server, "hello");
    EXPECT_EQ(Receive(pair.client), "hello");
    Send(pair.client, "thanks");
    EXPECT_EQ(Receive(pair.server), "thanks");
  }

  Machine node_;
  Machine outside_;
  std::shared_ptr<void> on_node_ = node_.Enter();
  Fd web_;
  Fd mail_;
  std::atomic<int> queries_ = 0;
  std::atomic<Address> moving_ = kServer;
  std::jthread dns_thread_;
  std::unique_ptr<Networks> networks_;
};

TEST_F(NetworksTest, NothingGetsOutByDefault) {
  const auto guest = Start({});
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 80)), kRefused);
  EXPECT_THROW(Resolve(*guest, "a.test", kServer), std::runtime_error);
  EXPECT_EQ(Resolve(*guest, "a.test"), 0U);
  EXPECT_EQ(queries_, 0);
}

TEST_F(NetworksTest, ACidrOpensOnlyItsAddressesAndPorts) {
  const auto guest = Start({{"198.51.100.1/32", {80, 53}}});
  const Pair pair = Dial(*guest, kServer);
  ExpectAlive(pair);
  sockaddr_in peer{};
  socklen_t size = sizeof peer;
  getpeername(pair.server.get(), reinterpret_cast<sockaddr*>(&peer), &size);
  EXPECT_EQ(ntohl(peer.sin_addr.s_addr), kNode);
  EXPECT_EQ(Resolve(*guest, "a.test", kServer), kServer);
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 25)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 80)), kRefused);
}

TEST_F(NetworksTest, SomeAddressesStayClosed) {
  const auto sibling = Start({{"0.0.0.0/0"}});
  const auto guest =
      Start({{"0.0.0.0/0"}, {"100.127.0.0/26"}, {"192.0.2.2/32"}, {"203.0.113.1/32"}});
  const Fd on_sibling = sibling->Listen(SOCK_STREAM, INADDR_ANY, 80);
  const Fd on_node = node_.Listen(SOCK_STREAM, INADDR_ANY, 80);
  ExpectAlive(Dial(*guest, kOther));
  for (const Address address :
       {sibling->interface.address(), guest->interface.gateway(), kNode, kCluster, kBlocked}) {
    EXPECT_EQ(ErrorOf(guest->Connect(address, 80)), kRefused) << FormatAddress(address);
  }
  outside_.Run("ip route add 100.127.0.0/26 via 192.0.2.2");
  EXPECT_EQ(ErrorOf(outside_.Connect(sibling->interface.address(), 80)), kRefused);
  Must(guest->network->SetEgress(Rules({{"10.96.0.0/24"}})));
  ExpectAlive(Dial(*guest, kCluster));
}

TEST_F(NetworksTest, ATranslatedAddressIsJudgedAsTheGuestGaveIt) {
  node_.Run(
      "nft table ip services { chain c { type nat hook prerouting priority dstnat ; "
      "tcp dport 30080 dnat to 198.51.100.1:80 ; tcp dport 81 dnat to 203.0.113.1:80 ; } ; }");
  const auto guest = Start({{"10.96.0.9/32"}, {"192.0.2.0/24"}});
  ExpectAlive({Must(guest->Connect(Ip("10.96.0.9"), 30080)), Accept(web_)});
  EXPECT_EQ(ErrorOf(guest->Connect(kNode, 30080)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(Ip("10.96.0.9"), 81)), kRefused);
}

TEST_F(NetworksTest, AForgedSourceGetsNowhere) {
  const auto owner = Start({{"0.0.0.0/0"}});
  const auto guest = Start({{"0.0.0.0/0"}});
  const Fd server = outside_.Listen(SOCK_DGRAM, kServer, 9);
  for (const Address source :
       {owner->interface.address(), Ip("192.0.2.77"), guest->interface.address()}) {
    EXPECT_TRUE(IsQuiet(server));
    guest->Run(Cat("ip address add ", FormatAddress(source), "/32 dev eth0"));
    Send(Must(Machine::Connect(guest->Listen(SOCK_DGRAM, source, 0), kServer, 9)),
         FormatAddress(source));
  }
  EXPECT_EQ(Receive(server), FormatAddress(guest->interface.address()));
}

TEST_F(NetworksTest, ANameOpensOnlyItselfAndItsPorts) {
  const auto guest = Start({{"a.test", {80}}, {"*.x.test", {25}}});
  const Address exact = Resolve(*guest, "A.test");
  ExpectAlive(Dial(*guest, exact));
  ExpectAlive({Must(guest->Connect(Resolve(*guest, "b.x.test"), 25)), Accept(mail_)});
  EXPECT_EQ(ErrorOf(guest->Connect(exact, 25)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(Resolve(*guest, "b.x.test"), 80)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 80)), kRefused);
  const int queries = queries_;
  EXPECT_EQ(Resolve(*guest, "other.test"), 0U);
  EXPECT_EQ(queries_, queries);

  // A forked process may still use an address that its source looked up.
  const auto child = Start({{"a.test", {80}}});
  ExpectAlive(Dial(*child, exact));
  EXPECT_EQ(Resolve(*child, "a.test", guest->interface.gateway()), exact);
  EXPECT_EQ(ErrorOf(Start({{"b.test"}})->Connect(exact, 80)), kRefused);
}

TEST_F(NetworksTest, ANameCannotLeadToAClosedAddress) {
  const auto guest = Start({{"*.x.test"}});
  const Fd on_node = node_.Listen(SOCK_STREAM, INADDR_ANY, 80);
  for (const char* name : {"node.x.test", "cluster.x.test", "blocked.x.test"}) {
    EXPECT_EQ(Resolve(*guest, name), 0U) << name;
  }
  const Address moving = Resolve(*guest, "moving.x.test");
  for (const Address address : {kNode, kCluster, kBlocked}) {
    moving_ = address;
    const Result<Fd> client = guest->Connect(moving, 80);
    EXPECT_THAT(client ? Receive(*client) : ErrorOf(client), HasSubstr("Connection reset"));
  }
  EXPECT_TRUE(IsQuiet(web_) && IsQuiet(on_node));
}

TEST_F(NetworksTest, APrefaceForAnotherHostIsNotPassedOn) {
  const auto guest = Start({{"a.test"}});
  for (const std::string name : {"a.test", "other.test"}) {
    for (const std::string& preface :
         {ClientHello(name, 9), Cat("GET / HTTP/1.1\r\nHost: ", name, "\r\n\r\n")}) {
      const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
      Send(pair.client, preface.substr(0, 20));
      EXPECT_TRUE(IsQuiet(pair.server));
      Send(pair.client, preface.substr(20));
      EXPECT_EQ(Receive(pair.server), name == "a.test" ? preface : kReset);
    }
  }
}

TEST_F(NetworksTest, TheProxyCarriesALongStreamAndItsEnd) {
  const auto guest = Start({{"a.test"}});
  const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
  std::string sent;
  for (int i = 0; i < 2'000'000; ++i) sent += Cat(i, ' ');
  for (const auto& [from, to] :
       {std::pair(&pair.client, &pair.server), std::pair(&pair.server, &pair.client)}) {
    const std::jthread writer([&, from = from] {
      Send(*from, sent);
      shutdown(from->get(), SHUT_WR);
    });
    // Long enough for every buffer to fill.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    std::string received;
    for (std::string more; !(more = Receive(*to)).empty(); received += more) {
      ASSERT_FALSE(more.starts_with("receive")) << more;
    }
    EXPECT_TRUE(received == sent);
  }
}

TEST_F(NetworksTest, OneGuestsConnectionsAreBounded) {
  const auto guest = Start({{"a.test"}});
  const Address name = Resolve(*guest, "a.test");
  std::vector<Pair> pairs;
  while (pairs.size() < 256) pairs.push_back(Dial(*guest, name));
  const Result<Fd> client = guest->Connect(name, 80);
  EXPECT_THAT(client ? Receive(*client) : ErrorOf(client), HasSubstr("Connection reset"));
  ExpectAlive(Dial(*Start({{"a.test"}}), name));
}

TEST_F(NetworksTest, NewRulesCutOnlyWhatTheyForbid) {
  const auto guest = Start({{"198.51.100.0/24"}, {"a.test"}, {"b.test"}});
  const Pair kept = Dial(*guest, kServer);
  const Pair cut = Dial(*guest, kOther);
  const Pair kept_name = Dial(*guest, Resolve(*guest, "a.test"));
  const Pair cut_name = Dial(*guest, Resolve(*guest, "b.test"));
  EXPECT_FALSE(guest->network->SetEgress(Rules({{"not a name"}})));
  ExpectAlive(cut);
  Must(guest->network->SetEgress(Rules({{"198.51.100.1/32"}, {"a.test"}})));
  ExpectAlive(kept);
  ExpectAlive(kept_name);
  EXPECT_EQ(Receive(cut_name.client), kReset);
  Send(cut.server, "late");
  EXPECT_TRUE(IsQuiet(cut.client));
  Send(cut.client, "late");
  EXPECT_EQ(Receive(cut.client), kReset);
}

TEST_F(NetworksTest, AConnectionThatTheNodeDoesNotKnowIsReset) {
  const auto guest = Start({{"0.0.0.0/0"}});
  const Pair pair = Dial(*guest, kServer);
  Must(guest->network->SetEgress({}));
  Must(guest->network->SetEgress(Rules({{"0.0.0.0/0"}})));
  Send(pair.client, "stale");
  EXPECT_EQ(Receive(pair.client), kReset);
  EXPECT_TRUE(IsQuiet(pair.server));
}

TEST_F(NetworksTest, AReusedSlotInheritsNothing) {
  auto first = Start({{"0.0.0.0/0"}});
  const uint32_t slot = first->network->slot();
  const auto tracked = [address = first->interface.address()] {
    int count = 0;
    Must(DeleteFlows([&](const Flow& flow) {
      count += flow.source == address ? 1 : 0;
      return false;
    }));
    return count;
  };
  const Pair old = Dial(*first, kServer);
  EXPECT_EQ(tracked(), 1);
  first.reset();
  EXPECT_THAT(node_.Run("nft list ruleset"), Not(HasSubstr("policy-")));

  std::vector<std::unique_ptr<Network>> others;
  while (others.size() < 7) others.push_back(Must(networks_->Make()));
  const auto second = Start({});
  ASSERT_EQ(second->network->slot(), slot);
  EXPECT_EQ(tracked(), 0);
  EXPECT_EQ(ErrorOf(second->Connect(kServer, 80)), kRefused);
  EXPECT_THAT(ErrorOf(networks_->Make()), HasSubstr("all 8 networks"));
}

TEST_F(NetworksTest, RulesComeBackAfterAFlush) {
  const auto guest = Start({{"198.51.100.1/32"}, {"a.test"}});
  node_.Run("nft flush ruleset");
  const Deadline deadline = After(std::chrono::seconds(10));
  while (node_.Run("nft list tables").empty()) ASSERT_LT(Clock::now(), deadline);
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 80)), kRefused);
  ExpectAlive(Dial(*guest, kServer));
  ExpectAlive(Dial(*guest, Resolve(*guest, "a.test")));
  Must(guest->network->SetEgress({}));
  EXPECT_EQ(ErrorOf(guest->Connect(kServer, 80)), kRefused);
}

TEST_F(NetworksTest, PastItsDeadlineAGuestIsSilentAndALaterOneLetsItsConnectionsGoOn) {
  const auto guest = Start({{"198.51.100.1/32"}, {"a.test"}});
  const std::array pairs = {Dial(*guest, kServer), Dial(*guest, Resolve(*guest, "a.test"))};
  Must(guest->network->SetDeadline(After(std::chrono::hours(8760))));
  for (const Pair& pair : pairs) ExpectAlive(pair);
  Must(guest->network->SetDeadline(After(std::chrono::milliseconds(1500))));
  Sleep(std::chrono::milliseconds(1100));
  for (const Pair& pair : pairs) {
    Send(pair.client, "out");
    Send(pair.server, "in");
    EXPECT_TRUE(IsQuiet(pair.server) && IsQuiet(pair.client));
  }
  Must(guest->network->SetDeadline(kNoDeadline));
  for (const Pair& pair : pairs) {
    EXPECT_EQ(Receive(pair.server), "out");
    EXPECT_EQ(Receive(pair.client), "in");
  }
}

TEST_F(NetworksTest, ADeadlineOutlastsItsHuskButNotItsGuest) {
  const auto kept = Start({{"198.51.100.1/32"}}), orphan = Start({});
  const Pair pair = Dial(*kept, kServer);
  for (Guest* guest : {kept.get(), orphan.get()}) Must(guest->network->SetDeadline({}));
  const uint32_t slot = kept->network->slot();
  StopHusk({kept.get(), orphan.get()});
  Send(pair.client, "out");
  EXPECT_TRUE(IsQuiet(pair.server));

  StartHusk();
  kept->network = Must(networks_->Adopt(slot, Rules({{"198.51.100.1/32"}})));
  Must(kept->network->SetDeadline({}));
  Must(networks_->Make());
  const auto fenced = [&] { return node_.Run("nft list set inet ramet fenced"); };
  EXPECT_THAT(fenced(), HasSubstr(Cat("{ ", FormatAddress(kept->interface.address()), " }")));
  kept->network.reset();
  EXPECT_THAT(fenced(), Not(HasSubstr("elements")));
}

TEST_F(NetworksTest, AStraySegmentEndsNoConnection) {
  const auto guest = Start({{"198.51.100.1/32", {80}}});
  const Pair pair = Dial(*guest, kServer);
  uint32_t expected = 0;
  socklen_t size = sizeof expected;
  SetOption(pair.client, SOL_TCP, TCP_REPAIR, 1);
  SetOption(pair.client, SOL_TCP, TCP_REPAIR_QUEUE, int{TCP_RECV_QUEUE});
  ASSERT_EQ(getsockopt(pair.client.get(), SOL_TCP, TCP_QUEUE_SEQ, &expected, &size), 0);
  SetOption(pair.client, SOL_TCP, TCP_REPAIR, 0);
  sockaddr_in local{};
  size = sizeof local;
  ASSERT_EQ(getsockname(pair.client.get(), reinterpret_cast<sockaddr*>(&local), &size), 0);

  // No connection has these flags, and a reset in answer would have the very number it expects.
  tcphdr stray{};
  stray.th_sport = local.sin_port;
  stray.th_dport = htons(80);
  stray.th_ack = htonl(expected);
  stray.th_off = sizeof stray / 4;
  stray.th_flags = TH_SYN | TH_FIN | TH_ACK;
  uint64_t sum =
      uint64_t{local.sin_addr.s_addr} + htonl(kServer) + htons(IPPROTO_TCP + sizeof stray);
  for (const uint32_t word : std::bit_cast<std::array<uint32_t, 5>>(stray)) sum += word;
  stray.th_sum = 0xffff - sum % 0xffff;
  const auto there = guest->Enter();
  const Fd raw =
      Must(Machine::Connect(Fd(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP)), kServer, 0));
  Send(raw, {reinterpret_cast<const char*>(&stray), sizeof stray});
  EXPECT_TRUE(IsQuiet(pair.client));
  ExpectAlive(pair);
}

TEST_F(NetworksTest, BusyConnectionsOutliveManyHusks) {
  const std::vector<Rule> rules{{"198.51.100.1/32", {80}}};
  const auto guest = Start(rules);
  const uint32_t slot = guest->network->slot();
  const std::jthread talker([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !HasFailure()) {
      const Pair pair = Dial(*guest, kServer);
      for (int i = 0; i < 100 && !HasFailure(); ++i) ExpectAlive(pair);
    }
  });
  for (int i = 0; i < 50 && !HasFailure(); ++i) {
    StopHusk({guest.get()});
    StartHusk();
    guest->network = Must(networks_->Adopt(slot, Rules(rules)));
    Must(networks_->Make());
  }
}

TEST_F(NetworksTest, RulesHoldWithoutAHuskAndThroughAdoption) {
  const std::vector<Rule> rules{{"198.51.100.1/32", {80}}, {"a.test"}};
  const auto guest = Start(rules);
  const auto orphan = Start(rules);
  const uint32_t slot = guest->network->slot();
  const Address name = Resolve(*guest, "a.test");
  const Pair direct = Dial(*guest, kServer);
  const Pair proxied = Dial(*guest, name);
  const std::string ruleset = node_.Run("nft list chain inet ramet translate");
  StopHusk({guest.get(), orphan.get()});

  const int proxy_port = std::stoi(ruleset.substr(ruleset.find("redirect to :") + 13));
  const Fd squatter = node_.Listen(SOCK_STREAM, INADDR_ANY, proxy_port);
  EXPECT_EQ(Receive(proxied.client), kReset);
  EXPECT_EQ(ErrorOf(guest->Connect(name, 80)), kRefused);
  EXPECT_THROW(Resolve(*guest, "a.test"), std::runtime_error);
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 80)), kRefused);
  ExpectAlive(direct);

  StartHusk();
  ExpectAlive(direct);
  guest->network = Must(networks_->Adopt(slot, Rules(rules)));
  ExpectAlive(direct);
  EXPECT_FALSE(networks_->Adopt(slot, {}));
  EXPECT_EQ(Must(networks_->Make())->slot(), 2U);
  ExpectAlive(direct);
  ExpectAlive(Dial(*guest, name));
  ExpectAlive(Dial(*guest, kServer));
  EXPECT_EQ(ErrorOf(orphan->Connect(kServer, 80)), kRefused);
}

}  // namespace
}  // namespace ramet::husk
