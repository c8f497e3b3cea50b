// What the firewall lets through, and what becomes of it when rules and husks change.

#include <netinet/tcp.h>

#include <bit>

#include "test/unit/network/fixture.h"

namespace ramet::husk {
namespace {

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
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 25)), kRefused);
  EXPECT_THAT(Refusal(*guest, kOther), kForbidden);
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
  node_.Run("ip route add 100.127.0.0/26 via 169.254.127.2");
  EXPECT_FALSE(
      Machine::Connect(outside_.Socket(SOCK_STREAM, 300), sibling->interface.address(), 80));
  EXPECT_FALSE(Machine::Connect(node_.Socket(SOCK_STREAM, 300), sibling->interface.address(), 80));
  EXPECT_TRUE(IsQuiet(on_sibling));
  Must(guest->network->Configure(Allowing({{"10.96.0.0/24"}})));
  ExpectAlive(Dial(*guest, kCluster));
}

TEST_F(NetworksTest, ATranslatedAddressIsJudgedAsTheGuestGaveIt) {
  node_.Run(
      "nft table ip services { chain c { type nat hook prerouting priority dstnat ; "
      "tcp dport 30080 dnat to 198.51.100.1:80 ; tcp dport 81 dnat to 203.0.113.1:80 ; "
      "tcp dport 82 dnat to 192.0.2.2:80 ; } ; }");
  const Fd on_node = node_.Listen(SOCK_STREAM, INADDR_ANY, 80);
  const auto guest = Start({{"10.96.0.9/32"}, {"192.0.2.0/24"}});
  ExpectAlive({Must(guest->Connect(Ip("10.96.0.9"), 30080)), Accept(web_)});
  EXPECT_EQ(ErrorOf(guest->Connect(kNode, 30080)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(Ip("10.96.0.9"), 81)), kRefused);
  EXPECT_EQ(ErrorOf(guest->Connect(Ip("10.96.0.9"), 82)), kRefused);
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
  EXPECT_EQ(ErrorOf(guest->Connect(Resolve(*guest, "b.x.test"), 443)), kRefused);
  EXPECT_THAT(Refusal(*guest, Resolve(*guest, "b.x.test")), kForbidden);
  EXPECT_THAT(Refusal(*guest, kServer), kForbidden);

  // A forked process may still use an address that its source looked up.
  const auto child = Start({{"a.test", {80}}});
  ExpectAlive(Dial(*child, exact));
  EXPECT_EQ(Resolve(*child, "a.test", guest->interface.gateway()), exact);
  EXPECT_EQ(ErrorOf(Start({{"b.test"}})->Connect(exact, 25)), kRefused);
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
      if (name == "a.test") continue;
      EXPECT_THAT(Receive(pair.client), HasSubstr(preface[0] == 'G' ? "403 Forbidden" : kReset));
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

TEST_F(NetworksTest, NewRulesCutOnlyWhatTheyForbid) {
  const auto guest = Start({{"198.51.100.0/24"}, {"a.test"}, {"b.test"}});
  const Pair kept = Dial(*guest, kServer);
  const Pair cut = Dial(*guest, kOther);
  const Pair kept_name = Dial(*guest, Resolve(*guest, "a.test"));
  const Pair cut_name = Dial(*guest, Resolve(*guest, "b.test"));
  EXPECT_FALSE(guest->network->Configure(Allowing({{"not a name"}})));
  ExpectAlive(cut);
  Must(guest->network->Configure(Allowing({{"198.51.100.1/32"}, {"a.test"}})));
  ExpectAlive(kept);
  ExpectAlive(kept_name);
  EXPECT_EQ(Receive(cut_name.client), kReset);
  // The guest only waits, as the reader of a stream does.
  Send(cut.server, "late");
  EXPECT_EQ(Receive(cut.client), kReset);
}

TEST_F(NetworksTest, ANewHuskCutsWhatOnlyTheLastAllowed) {
  Tell({});
  const auto guest = Start({{"198.51.100.0/24"}});
  const Pair kept = Dial(*guest, kServer), cut = Dial(*guest, kOther);
  const uint32_t slot = guest->network->slot();
  StopHusk({guest.get()});
  StartHusk();
  guest->network = Must(networks_->Adopt(slot, Allowing({{"198.51.100.1/32"}})));
  Tell({});
  Send(cut.server, "late");
  EXPECT_EQ(Receive(cut.client), kReset);
  ExpectAlive(kept);
}

TEST_F(NetworksTest, AConnectionThatTheNodeDoesNotKnowIsReset) {
  const auto guest = Start({{"0.0.0.0/0"}});
  const Pair pair = Dial(*guest, kServer);
  {
    const auto inside = Must(Must(NetNamespace::Pinned(pin_)).Enter());
    Must(DeleteFlows([](const Flow&) { return true; }));
  }
  Send(pair.client, "stale");
  EXPECT_EQ(Receive(pair.client), kReset);
  EXPECT_TRUE(IsQuiet(pair.server));
}

TEST_F(NetworksTest, AReusedSlotInheritsNothing) {
  auto first = Start({{"0.0.0.0/0"}});
  const uint32_t slot = first->network->slot();
  const auto tracked = [this, address = first->interface.address()] {
    const auto inside = Must(Must(NetNamespace::Pinned(pin_)).Enter());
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
  EXPECT_THAT(AmongGuests("nft list ruleset"), Not(HasSubstr("policy-")));

  std::vector<std::unique_ptr<Network>> others;
  while (others.size() < 7) others.push_back(Must(networks_->Make()));
  const auto second = Start({});
  ASSERT_EQ(second->network->slot(), slot);
  EXPECT_EQ(tracked(), 0);
  EXPECT_EQ(ErrorOf(second->Connect(kServer, 80)), kRefused);
  EXPECT_THAT(ErrorOf(networks_->Make()), HasSubstr("all 8 networks"));
}

TEST_F(NetworksTest, AFlushOpensNothingAndTheNodesTableComesBack) {
  const auto guest = Start({{"198.51.100.1/32"}, {"a.test"}});
  const Fd closed = outside_.Listen(SOCK_DGRAM, kOther, 9);
  {
    const std::jthread sender([&, socket = guest->Socket(SOCK_DGRAM)](const std::stop_token& stop) {
      const sockaddr_in to = SocketAddress(kOther, 9);
      while (!stop.stop_requested())
        sendto(socket.get(), "x", 1, 0, reinterpret_cast<const sockaddr*>(&to), sizeof to);
    });
    for (int i = 0; i < 10; ++i) node_.Run("nft flush ruleset");
  }
  EXPECT_TRUE(IsQuiet(closed));
  const Deadline deadline = After(std::chrono::seconds(10));
  while (node_.Run("nft list tables").empty()) ASSERT_LT(Clock::now(), deadline);
  EXPECT_THAT(Refusal(*guest, kOther), kForbidden);
  ExpectAlive(Dial(*guest, kServer));
  ExpectAlive(Dial(*guest, Resolve(*guest, "a.test")));
  Must(guest->network->Configure({}));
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
  kept->network = Must(networks_->Adopt(slot, Allowing({{"198.51.100.1/32"}})));
  Must(kept->network->SetDeadline({}));
  Must(networks_->Make());
  const auto fenced = [&] { return AmongGuests("nft list set inet ramet fenced"); };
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
    guest->network = Must(networks_->Adopt(slot, Allowing(rules)));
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
  StopHusk({guest.get(), orphan.get()});

  EXPECT_EQ(Receive(proxied.client), kReset);
  EXPECT_EQ(ErrorOf(guest->Connect(name, 80)), kRefused);
  EXPECT_THROW(Resolve(*guest, "a.test"), std::runtime_error);
  EXPECT_EQ(ErrorOf(guest->Connect(kOther, 80)), kRefused);
  ExpectAlive(direct);

  StartHusk();
  ExpectAlive(direct);
  guest->network = Must(networks_->Adopt(slot, Allowing(rules)));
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
