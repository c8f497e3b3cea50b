#include <rapidcheck.h>

#include "shim/husk/policy/policy.h"
#include "shim/husk/proxy/dns_tls_http.h"
#include "shim/husk/proxy/http.h"
#include "shim/husk/proxy/names.h"
#include "test/unit/network/rules.h"

namespace ramet::husk {
namespace {

using namespace std::string_literals;
using proxy::ClientPreface, proxy::ParseClientPreface, proxy::WildcardNames;
using proxy::DnsQuery, proxy::DnsReply, proxy::DnsStatus, proxy::ParseDnsQuery;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using State = ClientPreface::State;

proxy::Plan GivenPlan(const std::string& limit = "unlimited") {
  proxy::Plan plan;
  plan.set_guest_cidr("100.127.0.0/16");
  for (const char* range : {"10.96.0.0/12", "fd00::/8"}) plan.add_cluster_cidrs(range);
  plan.add_blocked_cidrs("203.0.113.0/24");
  plan.mutable_settings()->add_cluster_cidrs("192.0.2.128/25");
  plan.mutable_settings()->add_limits()->set_text(limit);
  return plan;
}

Result<Policy> TryPolicy(const proxy::Guest& guest, const proxy::Plan& plan = GivenPlan()) {
  return Policy::Create(std::make_shared<AddressPlan>(TRY(AddressPlan::Create(plan))), guest.ns(),
                        guest.egress());
}

Policy PolicyOf(const std::vector<Rule>& rules, const proxy::Plan& plan = GivenPlan()) {
  return Must(TryPolicy(Allowing(rules), plan));
}

TEST(PolicyTest, NamesMatchWholeLabelsAndTheirOwnPorts) {
  const Policy policy = PolicyOf({{"API.example.org.", {80}}, {"*.example.com", {443}}});
  EXPECT_TRUE(policy.AllowsName("api.example.org", 80));
  EXPECT_FALSE(policy.AllowsName("api.example.org", 443));
  EXPECT_TRUE(policy.AllowsName("a.b.example.com", 443));
  for (const char* name :
       {"", "example.com", "notexample.com", "a.example.com.test", "a.api.example.org"}) {
    EXPECT_FALSE(policy.AllowsName(name)) << name;
  }
}

TEST(PolicyTest, NoRuleOpensAClosedRange) {
  const Policy policy =
      PolicyOf({{"0.0.0.0/0"}, {"169.254.0.0/16"}, {"203.0.113.9/32"}, {"a.test"}});
  EXPECT_TRUE(policy.AllowsAddress(Ip("192.0.2.1"), 80));
  for (const char* address :
       {"169.254.169.254", "100.100.100.200", "168.63.129.16", "127.0.0.1", "0.0.0.0", "224.0.0.1",
        "255.255.255.255", "100.127.0.6", "203.0.113.9"}) {
    EXPECT_FALSE(policy.AllowsAddress(Ip(address), 80)) << address;
    EXPECT_FALSE(policy.AllowsTarget("a.test", Ip(address), 80)) << address;
  }
}

TEST(PolicyTest, OnlyARuleWithinTheClusterOpensIt) {
  const Policy policy = PolicyOf({{"10.0.0.0/8"}, {"10.96.0.10/32", {53}}, {"a.test"}});
  EXPECT_TRUE(policy.AllowsAddress(Ip("10.1.0.1"), 80));
  EXPECT_TRUE(policy.AllowsAddress(Ip("10.96.0.10"), 53));
  EXPECT_TRUE(policy.AllowsTarget("a.test", Ip("10.96.0.10"), 53));
  EXPECT_FALSE(policy.AllowsTarget("a.test", Ip("10.96.0.10"), 80));
  EXPECT_FALSE(policy.AllowsAddress(Ip("10.96.0.1"), 443));
  EXPECT_TRUE(PolicyOf({{"10.96.0.0/12"}}).AllowsAddress(Ip("10.96.0.1"), 443));
}

TEST(PolicyTest, ABadRuleIsNamed) {
  for (const char* to : {"**", "a..b", "a.*.b", "a b", "a;b", "192.0.2.1", "192.0.2.0/33", "::/0",
                         "192.0.2.0/24 accept", "192.0.2/24", "192.0.2.0/", "https://a.test"}) {
    EXPECT_THAT(ErrorOf(TryPolicy(Allowing({{to}}))), HasSubstr(to));
  }
  EXPECT_THAT(ErrorOf(TryPolicy(Allowing({{"a.test", {65536}}}))), HasSubstr("65536"));
  proxy::Plan too_wide;
  too_wide.set_guest_cidr("10.0.0.0/8");
  EXPECT_THAT(ErrorOf(AddressPlan::Create(too_wide)), HasSubstr("/13 to a /26"));
  EXPECT_EQ(Must(Cidr::Parse("192.0.2.77/24")).Format(), "192.0.2.0/24");
}

TEST(PolicyTest, ANameKeepsItsAddressWhenOtherRulesChange) {
  EXPECT_EQ(PolicyOf({{"b.test"}}).exact_names().at("b.test"),
            PolicyOf({{"a.test"}, {"b.test", {1}}}).exact_names().at("b.test"));
}

TEST(PolicyTest, TheInternetIsWhatIsPublicAndNothingUntilTheClusterIsKnown) {
  proxy::Plan plan = GivenPlan();
  plan.clear_cluster_cidrs();
  for (const char* rule : {"*", "0.0.0.0/0"}) {
    const Policy policy = PolicyOf({{rule}}, plan);
    EXPECT_TRUE(policy.AllowsAddress(Ip("192.0.2.1"), 80));
    for (const char* closed :
         {"10.0.0.1", "172.31.0.1", "192.168.0.1", "100.64.0.1", "192.0.2.129"}) {
      EXPECT_FALSE(policy.AllowsAddress(Ip(closed), 80)) << rule << closed;
      EXPECT_FALSE(policy.AllowsTarget("a.test", Ip(closed), 80)) << rule << closed;
    }
  }
  plan.clear_settings();
  EXPECT_EQ(PolicyOf({{"*"}, {"0.0.0.0/0"}}, plan).NftRules(), "");
  // With the cluster's ranges given, other private ones are outside it, but are not the internet.
  EXPECT_TRUE(PolicyOf({{"0.0.0.0/0"}}).AllowsAddress(Ip("172.31.0.1"), 80));
  EXPECT_FALSE(PolicyOf({{"*"}}).AllowsAddress(Ip("172.31.0.1"), 80));
}

TEST(PolicyTest, ALimitLeavesWhatBothAllow) {
  const std::vector<std::string> targets = {"*",
                                            "*.test",
                                            "*.x.test",
                                            "a.x.test",
                                            "0.0.0.0/0",
                                            "192.0.2.0/24",
                                            "192.0.2.129/32",
                                            "10.96.0.0/24",
                                            "172.16.0.0/12"};
  const auto rule_of = [&](uint8_t n) {
    return Rule{targets[n % targets.size()],
                n < 128 ? std::vector<uint32_t>() : std::vector<uint32_t>{80U + n % 2}};
  };
  EXPECT_TRUE(rc::check([&](uint8_t one, uint8_t other) {
    const Rule own = rule_of(one), bound = rule_of(other);
    const Policy a = PolicyOf({own}), b = PolicyOf({bound});
    const Policy both = PolicyOf(
        {own}, GivenPlan(bound.to + (bound.ports.empty() ? "" : Cat(":", bound.ports[0]))));
    for (const uint16_t port : {80, 81}) {
      for (const char* text :
           {"192.0.2.1", "192.0.2.129", "10.96.0.1", "172.16.0.1", "198.51.100.1"}) {
        const Address to = Ip(text);
        RC_ASSERT(both.AllowsAddress(to, port) ==
                  (a.AllowsAddress(to, port) && b.AllowsAddress(to, port)));
        for (const char* name : {"a.x.test", "b.x.test", "x.test", "example.org"}) {
          RC_ASSERT(both.AllowsTarget(name, to, port) ==
                    (a.AllowsTarget(name, to, port) && b.AllowsTarget(name, to, port)));
        }
      }
    }
  }));
}

TEST(PolicyTest, ALimitIsReadAsPeopleTypeItAndOneThatIsNotAllowsNothing) {
  EXPECT_TRUE(
      PolicyOf({{"*"}}, GivenPlan(" A.test:80,443,\r\n192.0.2.1\n")).AllowsName("a.test", 443));
  for (const char* limit :
       {"none", "", "a.test:", "a.test:http", "https://a.test", "a.test,b.test"}) {
    EXPECT_EQ(PolicyOf({{"a.test"}}, GivenPlan(limit)).NftRules(), "") << limit;
  }
  Decision refusal;
  refusal.set_name("a.test");
  PolicyOf({{"a.test"}}, GivenPlan("a.test:http")).Explain(refusal);
  EXPECT_THAT(refusal.reason(), HasSubstr(R"("http" is not a port)"));
}

TEST(PolicyTest, AClashOfRangesIsNamed) {
  proxy::Plan plan = GivenPlan();
  EXPECT_EQ(Must(AddressPlan::Create(plan)).Clash(), "");
  plan.mutable_settings()->add_cluster_cidrs("100.127.3.0/24");
  EXPECT_THAT(Must(AddressPlan::Create(plan)).Clash(), HasSubstr("100.127.3.0/24"));
  plan.add_cluster_cidrs("100.96.0.0/11");
  EXPECT_THAT(Must(AddressPlan::Create(plan)).Clash(), HasSubstr("100.96.0.0/11"));
}

TEST(RequestReaderTest, RefusesAFramingThatServersCouldReadOtherwise) {
  for (const char* fields :
       {"Content-Length: 1\r\nContent-Length: 2", "Content-Length: +1", "Content-Length : 1",
        "Transfer-Encoding: chunked\r\nContent-Length: 1",
        "Content-Length: 1\r\nTransfer-Encoding: x", "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: xchunked", "A: b\nContent-Length: 1"}) {
    std::string input = Cat("POST / HTTP/1.1\r\n", fields, "\r\n\r\n");
    EXPECT_FALSE(proxy::RequestReader().ReadHead(input)) << fields;
  }
}

TEST(WildcardNamesTest, KeepsTheLatestNamesApart) {
  WildcardNames names(Must(Cidr::Parse("192.0.2.0/28")));
  const Address busy = names.Place("busy.test");
  for (int i = 0; i < 100; ++i) {
    const std::string name = Cat(i, ".test");
    EXPECT_EQ(names.NameAt(names.Place(name)), name);
    EXPECT_EQ(names.Place("busy.test"), busy);
  }
}

TEST(DnsTest, AnswersTheQuestionThatWasAsked) {
  const std::string packet = DnsQuestion("Www.Example.com");
  const DnsQuery query = ParseDnsQuery(packet + "an OPT record").value();
  EXPECT_EQ(query.name, "www.example.com");
  EXPECT_EQ(query.kind, DnsQuery::kAddress);
  EXPECT_EQ(
      DnsReply(query, DnsStatus::kOk, {0x01020304}),
      "id\x81\x80\0\1\0\1\0\0\0\0"s + packet.substr(12) + "\xc0\x0c\0\1\0\1\0\0\0\1\0\4\1\2\3\4"s);
  EXPECT_EQ(DnsReply(query, DnsStatus::kNoSuchName),
            "id\x81\x83\0\1\0\0\0\0\0\0"s + packet.substr(12));
}

TEST(DnsTest, RefusesWhatIsNoPlainQuestion) {
  const std::string packet = DnsQuestion("a.test");
  for (size_t size = 0; size < packet.size(); ++size) {
    EXPECT_FALSE(ParseDnsQuery(packet.substr(0, size))) << size;
  }
  EXPECT_FALSE(ParseDnsQuery("id\x81" + packet.substr(3)));
  EXPECT_FALSE(ParseDnsQuery(packet.substr(0, 12) + "\xc0\x0c" + std::string(300, '\0')));
  EXPECT_EQ(ParseDnsQuery(packet.substr(0, 12) + "\6a.test\0\0\1\0\1"s).value().name, "");
  EXPECT_EQ(ParseDnsQuery(DnsQuestion("a\0b.test"s)).value().name, "");
}

TEST(ClientPrefaceTest, FindsTheNameInAClientHelloHoweverItIsCut) {
  for (const size_t record_bytes : {1, 7, 1000}) {
    const std::string hello = ClientHello("a.test", record_bytes);
    EXPECT_THAT(ParseClientPreface(hello).hosts, ElementsAre("a.test"));
    for (size_t size = 1; size < hello.size(); ++size) {
      EXPECT_EQ(ParseClientPreface(hello.substr(0, size)).state, State::kIncomplete);
    }
  }
  EXPECT_EQ(ParseClientPreface("\x16\3\1\0\5\1\0\0\1x"s).state, State::kMalformed);
}

TEST(ClientPrefaceTest, FindsEveryNameInAnHttpRequest) {
  EXPECT_THAT(
      ParseClientPreface("GET http://a.test:80/x HTTP/1.1\r\nhOst:  b.test:8 \r\nHost:c\n\n").hosts,
      ElementsAre("a.test", "b.test", "c"));
  EXPECT_THAT(ParseClientPreface("CONNECT a.test:443 HTTP/1.1\r\n\r\n").hosts,
              ElementsAre("a.test"));
  EXPECT_EQ(ParseClientPreface("GE").state, State::kIncomplete);
  EXPECT_EQ(ParseClientPreface("GET / HTTP/1.1\r\nHost: a\r\n").state, State::kIncomplete);
}

TEST(ClientPrefaceTest, LeavesOtherProtocolsAlone) {
  for (const std::string& bytes : {"SSH-2.0-x"s, "GET key\r\n"s, "PING"s, "\x16\0\0\0"s}) {
    EXPECT_EQ(ParseClientPreface(bytes).state, State::kComplete) << bytes;
    EXPECT_THAT(ParseClientPreface(bytes).hosts, IsEmpty());
  }
}

TEST(WireTest, DamagedInputYieldsNothingThatWasNotInIt) {
  EXPECT_TRUE(rc::check([](const std::vector<uint16_t>& changes) {
    for (std::string bytes : {DnsQuestion("www.example.com"), ClientHello("a.test", 1000)}) {
      for (const uint16_t change : changes) {
        bytes[(change >> 8) % bytes.size()] = static_cast<char>(change);
        if (const auto query = ParseDnsQuery(bytes)) RC_ASSERT(bytes.starts_with(query->head));
        for (const auto& host : ParseClientPreface(bytes).hosts)
          RC_ASSERT(host.size() < bytes.size());
      }
    }
  }));
}

}  // namespace
}  // namespace ramet::husk
