// The proxy: its DNS server, its bounds, and the headers that it sets.

#include <filesystem>

#include "lib/base/limits.h"
#include "test/unit/network/fixture.h"

namespace ramet::husk {
namespace {

class ProxyTest : public NetworksTest {
 protected:
  void SetUp() override {
    Must(AllowAllDescriptors());
    NetworksTest::SetUp();
  }

  void RestartWith(const proxy::Timeouts& timeouts) {
    StopHusk({});
    timeouts_ = timeouts;
    StartHusk();
  }

  static proxy::Guest WithKey(const std::string& value, bool plain_http = true) {
    proxy::Guest guest = Allowing({{"a.test"}, {"b.test"}});
    Egress::Rule& rule = *guest.mutable_egress()->mutable_rules(0);
    rule.set_plain_http(plain_http);
    rule.add_headers()->set_name("Key");
    rule.mutable_headers(0)->set_prefix("Bearer ");
    if (!value.empty()) guest.mutable_credentials()->add_values()->set_value(value);
    return guest;
  }

  // Reads until it has as much as `expected`.
  static void ExpectText(const Fd& socket, const std::string& expected) {
    std::string text;
    for (std::string more = "?"; text.size() < expected.size() && !more.empty(); text += more)
      more = Receive(socket);
    EXPECT_EQ(text, expected);
  }
};

constexpr const char* kGet = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
constexpr const char* kEmpty = "HTTP/1.1 204 No Content\r\n\r\n";

std::string GetWith(const char* key) {
  return Cat("GET / HTTP/1.1\r\nHost: a.test\r\nKey: Bearer ", key, "\r\n\r\n");
}

TEST_F(ProxyTest, AnswersOverTcpAndForOtherTypesAndFollowsAliases) {
  const auto guest = Start({{"*.x.test"}});
  ExpectAlive(Dial(*guest, Resolve(*guest, "alias.x.test")));
  const Fd dns = Must(guest->Connect(guest->interface.gateway(), 53));
  constexpr char kTxt = 16, kAaaa = 28, kHttps = 65;
  for (const auto& [type, records] : {std::pair(char{1}, 1), {kTxt, 1}, {kAaaa, 0}, {kHttps, 0}}) {
    const std::string question = DnsQuestion("A.x.test", type);
    Send(dns, Counted(2, question).substr(0, 5));
    Send(dns, Counted(2, question).substr(5));
    const std::string reply = Receive(dns).substr(2);
    EXPECT_EQ(reply.substr(0, 2) + reply.substr(12, question.size() - 12),
              "id" + question.substr(12));
    EXPECT_EQ(reply[3] & 15, 0);
    EXPECT_EQ(reply[7], records) << int{type};
  }
  const int queries = queries_;
  Send(dns, Counted(2, DnsQuestion("other.test", kTxt)));
  shutdown(dns.get(), SHUT_WR);
  EXPECT_EQ(Receive(dns)[5] & 15, 3);
  EXPECT_EQ(Receive(dns), "");
  EXPECT_EQ(queries_, queries);
}

TEST_F(ProxyTest, PassesAClientHelloWithNoName) {
  const auto guest = Start({{"a.test"}});
  const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
  const std::string hello =
      "\x16\3\1" + Counted(2, "\1" + Counted(3, "\3\3" + std::string(32, 'r') + Counted(1, "") +
                                                    Counted(2, "\x13\1") + Counted(1, "0")));
  Send(pair.client, hello);
  EXPECT_EQ(Receive(pair.server), hello);
}

TEST_F(ProxyTest, AGuestHoldsThousandsAndTakesNoneOfAnothers) {
  const auto guest = Start({{"a.test"}});
  const Address name = Resolve(*guest, "a.test");
  std::vector<Pair> pairs;
  while (pairs.size() < 4096) pairs.push_back(Dial(*guest, name));
  const Result<Fd> client = guest->Connect(name, 80);
  EXPECT_THAT(client ? Receive(*client) : ErrorOf(client), HasSubstr("Connection reset"));
  EXPECT_THAT(DecisionsOf(*guest, "too many"), HasSubstr("too many connections"));
  ExpectAlive(pairs.front());
  ExpectAlive(Dial(*Start({{"a.test"}}), name));
}

TEST_F(ProxyTest, TwentyThousandConnectionsLeaveItAsItBegan) {
  RestartWith({.preface = 1s, .half_closed = 1s, .idle = 2s});
  const auto guest = Start({});
  Must(guest->network->Configure(WithKey("k")));
  const std::array names = {Resolve(*guest, "a.test"), Resolve(*guest, "b.test")};
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const auto descriptors = count("/proc/self/fd"), threads = count("/proc/self/task");
  std::vector<Pair> abandoned;
  for (int i = 0; i < 20'000; ++i) {
    Pair pair = Dial(*guest, names[i % 2]);
    if (i % 3 == 0) Send(pair.client, i % 9 == 0 ? "GET / HT" : kGet);
    if (i % 5 == 0) ResetOnClose(pair.client, true);
    if (i % 7 == 0) shutdown(pair.client.get(), SHUT_WR);
    if (i % 11 == 0) shutdown(pair.server.get(), SHUT_WR);
    if (i % 23 == 0) abandoned.push_back(std::move(pair));
  }
  EXPECT_TRUE(ProxyComesToHold(0)) << networks_->Usage().connections();
  abandoned.clear();
  // Less the resolver's socket, which it has only while it waits.
  EXPECT_TRUE(RetryUntil(After(10s), {50ms}, [&] {
    return count("/proc/self/fd") <= descriptors && count("/proc/self/task") == threads;
  }));
  while (!IsQuiet(web_)) Accept(web_);
  ExpectAlive(Dial(*guest, names[1]));
}

TEST_F(ProxyTest, OneThatEndsIsReplaced) {
  const auto guest = Start({{"a.test"}});
  const Address name = Resolve(*guest, "a.test");
  const Pair pair = Dial(*guest, name);
  shutdown(proxy_control_, SHUT_RDWR);
  EXPECT_EQ(Receive(pair.client), kReset);
  ExpectAlive(Dial(*guest, name));
}

TEST_F(ProxyTest, SetsTheLatestKeyOnEachRequestForItsHostAndOnNoOther) {
  const auto guest = Start({});
  Must(guest->network->Configure(WithKey("")));
  Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
  Send(pair.client, "GET / HTTP/1.1\r\nkey: mine\r\nHost: a.test\r\n\r\n");
  EXPECT_TRUE(IsQuiet(pair.server));
  Must(guest->network->Configure(WithKey("one")));
  EXPECT_EQ(Receive(pair.server), GetWith("one"));
  Must(guest->network->Configure(WithKey("two")));
  Send(pair.client, Cat(kGet, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"));
  Send(pair.server, kEmpty);
  EXPECT_EQ(Receive(pair.client), kEmpty);
  EXPECT_EQ(Receive(pair.server), "");
  pair.server = Accept(web_);
  EXPECT_EQ(Receive(pair.server), GetWith("two"));
  Send(pair.server, kEmpty);
  std::string rest;
  for (std::string more; !(more = Receive(pair.client)).empty() && rest.size() < 999;) rest += more;
  EXPECT_THAT(rest, testing::StartsWith(Cat(kEmpty, "HTTP/1.1 403")));
  EXPECT_TRUE(IsQuiet(web_));
  EXPECT_THAT(DecisionsOf(*guest, "only for a.test"), Not(HasSubstr("two")));

  for (const char* request : {"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
                              "TRACE / HTTP/1.1\r\nHost: a.test\r\n\r\n",
                              "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n"}) {
    pair = Dial(*guest, Resolve(*guest, "a.test"));
    Send(pair.client, request);
    EXPECT_THAT(Receive(pair.client), HasSubstr("403")) << request;
    EXPECT_EQ(Receive(pair.server), kReset);
  }
}

TEST_F(ProxyTest, SetsNoKeyOverPlainHttpUnlessTheRuleSaysSo) {
  const auto guest = Start({});
  Must(guest->network->Configure(WithKey("one", /*plain_http=*/false)));
  const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
  Send(pair.client, kGet);
  EXPECT_EQ(Receive(pair.server), kGet);
  // So that the client comes again, and gets it.
  Must(guest->network->Configure(WithKey("one")));
  EXPECT_EQ(Receive(pair.client), kReset);
}

TEST_F(ProxyTest, StreamsABodyAndItsAnswerSideBySide) {
  const auto guest = Start({});
  Must(guest->network->Configure(WithKey("k")));
  const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
  const std::string head = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n";
  Send(pair.client, head + "\r\n");
  ExpectText(pair.server, head + "Key: Bearer k\r\n\r\n");
  for (const char* piece : {"HTTP/1.1 100 Continue\r\n\r\n",
                            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc"}) {
    Send(pair.server, piece);
    ExpectText(pair.client, piece);
  }
  Send(pair.client, "02;x=y\r\nhi\r\n");
  ExpectText(pair.server, "2\r\nhi\r\n");
  Send(pair.client, "0\r\nHost: b.test\r\n\r\n");
  ExpectText(pair.server, "0\r\n\r\n");
  // An answer that is cut short mustn't look whole.
  shutdown(pair.server.get(), SHUT_WR);
  EXPECT_EQ(Receive(pair.client), kReset);
}

TEST_F(ProxyTest, CarriesAnotherProtocolOnlyOnceTheServerHasSwitched) {
  const auto guest = Start({});
  Must(guest->network->Configure(WithKey("k")));
  for (const bool switches : {true, false}) {
    const Pair pair = Dial(*guest, Resolve(*guest, "a.test"));
    Send(pair.client, "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n");
    EXPECT_THAT(Receive(pair.server), HasSubstr("Bearer k"));
    const char* response = switches ? "HTTP/1.1 101 Switching Protocols\r\n\r\n" : kEmpty;
    Send(pair.server, response);
    ExpectText(pair.client, response);
    if (switches) ExpectAlive(pair);
    Send(pair.client, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n");
    EXPECT_THAT(Receive(switches ? pair.server : pair.client),
                HasSubstr(switches ? "b.test" : "403"));
  }
}

}  // namespace
}  // namespace ramet::husk
