#pragma once

#include <sys/mount.h>

#include <atomic>
#include <map>

#include "lib/base/file.h"
#include "lib/base/retry.h"
#include "lib/base/thread.h"
#include "lib/control/egress.h"
#include "shim/husk/network/net_namespace.h"
#include "shim/husk/network/netfilter.h"
#include "shim/husk/proxy/dns_tls_http.h"
#include "shim/husk/proxy/server.h"
#include "test/unit/network/world.h"

namespace ramet::husk {

using namespace std::chrono_literals;
using proxy::DnsQuery, proxy::DnsReply, proxy::DnsStatus, proxy::ParseDnsQuery;
using testing::HasSubstr;
using testing::Not;

inline constexpr const char* kRefused = "connect: Connection refused";
inline constexpr const char* kReset = "receive: Connection reset by peer";
inline const auto kForbidden = testing::StartsWith("HTTP/1.1 403");
inline const Address kNode = Ip("192.0.2.2");
inline const Address kServer = Ip("198.51.100.1");
inline const Address kOther = Ip("198.51.100.2");
inline const Address kCluster = Ip("10.96.0.1");
inline const Address kPrivate = Ip("172.16.0.1");
inline const Address kBlocked = Ip("203.0.113.1");

// A node, and one other machine that has every server's address and a DNS server.
class NetworksTest : public testing::Test {
 protected:
  void SetUp() override {
    // The guests' namespace is mounted, which nothing outside is to see.
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    node_.Run("ip link add up0 type veth peer name down0 netns " + outside_.path());
    node_.Run("ip address add 192.0.2.2/24 dev up0");
    node_.Run("ip link set up0 up");
    outside_.Run("ip link set down0 up");
    for (const Address address : {kNode - 1, kServer, kOther, kCluster, kBlocked, kPrivate}) {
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

  void TearDown() override { Must(NetNamespace::Unpin(pin_)); }

  // The proxy is a thread, and has no jail.
  Result<std::shared_ptr<void>> StartProxy(const std::array<int, 4>& fds) {
    const auto copy = [&](int i) { return Must(Duplicate(fds[i])); };
    proxy::Sockets sockets{copy(0), copy(1), copy(2), copy(3)};
    proxy_control_ = sockets.control.get();
    return {std::make_shared<std::jthread>([this, sockets = std::move(sockets)]() mutable {
      std::ignore = proxy::Serve(std::move(sockets), {"198.51.100.1:53", "", timeouts_});
    })};
  }

  void StartHusk() {
    networks_ =
        Must(Networks::Create({.guest_cidr = "100.127.0.0/26",
                               .cluster_cidrs = cluster_cidrs_,
                               .blocked_cidrs = {"203.0.113.0/24"},
                               .start_proxy = std::bind_front(&NetworksTest::StartProxy, this),
                               .proxy_uid = 12345,
                               .namespace_path = pin_,
                               .settings_path = directory_.path() + "/settings"}));
  }

  void Tell(const std::vector<std::string>& found, const std::string& limit = "unlimited") const {
    NetworkSettings settings;
    settings.mutable_cluster_cidrs()->Add(found.begin(), found.end());
    settings.add_limits()->set_text(limit);
    Must(networks_->SetSettings(settings));
  }

  std::string AmongGuests(const std::string& words) const {
    return node_.Run(Cat("nsenter --net=", pin_, " ", words));
  }

  // Waits until one of its decisions has that text, and returns them all as lines.
  static std::string DecisionsOf(const Guest& guest, const std::string& awaited) {
    std::string lines;
    RetryUntil(After(10s), {20ms}, [&] {
      lines.clear();
      for (const Decisions all = guest.network->decisions();
           const Decision& each : all.decisions()) {
        lines += Cat(VerdictName(each.verdict()), " ", each.protocol(), " ", each.name(),
                     each.address() == 0 ? "" : "@" + FormatAddress(each.address()), ":",
                     each.port(), " ", each.reason(), " ", each.rule(), "\n");
      }
      return lines.find(awaited) != std::string::npos;
    });
    return lines;
  }

  bool ProxyComesToHold(uint64_t connections) const {
    return RetryUntil(After(30s), {20ms},
                      [&] { return networks_->Usage().connections() == connections; });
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
    const std::map<std::string, Address> special{
        {"node.x.test", kNode},       {"cluster.x.test", kCluster}, {"blocked.x.test", kBlocked},
        {"private.x.test", kPrivate}, {"other.x.test", kOther},     {"moving.x.test", moving_}};
    const Address address = special.contains(query.name) ? special.at(query.name) : kServer;
    std::string reply = DnsReply(query, DnsStatus::kOk, {address});
    if (query.name == "alias.x.test") {
      // A CNAME record, and then the address of the name that it gives.
      const std::string target = DnsQuestion("target.test").substr(12, 13);
      const std::string record = reply.substr(query.head.size() + 2);
      reply = reply.substr(0, query.head.size()) + std::string("\xc0\x0c\0\5\0\1\0\0\0\1", 10) +
              Counted(2, target) + target + record;
      reply[7] = 2;
    }
    // For any other type, the same record under that type.
    if (query.type != 1) reply[query.head.size() + 3] = static_cast<char>(query.type);
    sendto(dns.get(), reply.data(), reply.size(), 0, &peer, size);
  }

  std::unique_ptr<Guest> Start(const std::vector<Rule>& rules, const std::vector<Rule>& deny = {}) {
    auto guest = std::make_unique<Guest>(Must(networks_->Make()));
    Must(guest->network->Configure(Allowing(rules, deny)));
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

  // The answer to an HTTP request that no server is to see, or why there was no connection.
  std::string Refusal(const Guest& guest, Address address) const {
    const Result<Fd> client = guest.Connect(address, 80);
    if (!client) return ErrorOf(client);
    Send(*client, "GET / HTTP/1.1\r\n\r\n");
    std::string answer = Receive(*client);
    EXPECT_TRUE(IsQuiet(web_));
    return answer;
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

  const TemporaryDirectory directory_ = Must(TemporaryDirectory::Create());
  const std::string pin_ = directory_.path() + "/netns";
  std::vector<std::string> cluster_cidrs_ = {"10.96.0.0/12"};
  proxy::Timeouts timeouts_;
  std::atomic<int> proxy_control_ = -1;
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

}  // namespace ramet::husk
