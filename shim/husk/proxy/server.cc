#include "shim/husk/proxy/server.h"

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "lib/base/frame.h"
#include "shim/husk/proxy/dns_stream.h"
#include "shim/husk/proxy/tunnel.h"

// This must follow the C library's headers, or both would define the same types.
#include <linux/netfilter_ipv4.h>

namespace ramet::husk::proxy {
namespace {

using namespace std::chrono_literals;

// While the node has its most, a guest still gets those that it is assured of.
constexpr size_t kMostForGuest = 4096, kMostForNode = 65536, kAssured = 64;
constexpr size_t kMaxRequestBytes = 16 << 20;
constexpr auto kControlTimeout = 1min;

sockaddr* Generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

class Server {
 public:
  Server(Sockets sockets, Timeouts timeouts, NameServer names, Interceptor interceptor, Fd epoll)
      : sockets_(std::move(sockets)),
        timeouts_(timeouts),
        names_(std::move(names)),
        interceptor_(std::move(interceptor)),
        epoll_(std::move(epoll)) {}

  Result<> Run() {
    for (;;) {
      const auto [node, cluster] = names_.resolvers();
      const bool accepting = Clock::now() >= accept_from_;
      std::array<pollfd, 7> fds{{{sockets_.control.get(), POLLIN},
                                 {sockets_.dns.get(), POLLIN},
                                 {accepting ? sockets_.listener.get() : -1, POLLIN},
                                 {sockets_.packet_log.get(), POLLIN},
                                 {epoll_.get(), POLLIN},
                                 {node->fd(), POLLIN},
                                 {cluster->fd(), POLLIN}}};
      (void)Poll(fds, std::min({node->deadline(), cluster->deadline(),
                                connections_.empty() ? kNoDeadline : next_sweep_,
                                accepting ? kNoDeadline : accept_from_}));
      if (fds[0].revents != 0) {
        TRY(ServeHusk());
        continue;
      }
      if (fds[1].revents != 0) ReadQuery();
      if (fds[2].revents != 0) Accept();
      if (fds[3].revents != 0) ReadPacketLog();
      if (fds[4].revents != 0) AdvanceConnections();
      if (fds[5].revents != 0 || Clock::now() >= node->deadline()) node->Process();
      if (fds[6].revents != 0 || Clock::now() >= cluster->deadline()) cluster->Process();
      if (Clock::now() >= next_sweep_) Sweep();
    }
  }

 private:
  Result<> ServeHusk() {
    const int control = sockets_.control.get();
    const auto request =
        TRY(ReceiveMessage<Request>(control, kMaxRequestBytes, After(kControlTimeout)));
    const Address address = request.address();
    Reply reply;
    if (request.has_plan()) {
      plan_ = std::make_shared<const AddressPlan>(TRY(AddressPlan::Create(request.plan())));
      TRY(names_.SetClusterServer(request.plan().settings().cluster_dns()));
      for (const auto& [each, client] : clients_) TRY(Update(each, client->guest(), reply));
    }
    if (request.has_guest()) TRY(Update(address, request.guest(), reply));
    if (request.forget()) {
      ResetIf(address, [](const Connection&) { return true; });
      clients_.erase(address);
    }
    if (const ClientPtr client = Find(address)) {
      if (request.has_record()) client->Record(request.record());
      if (request.list_decisions()) *reply.mutable_decisions() = client->decisions();
    }
    if (!request.wants_reply()) return {};
    if (accept_from_ == kNoDeadline) accept_from_ = Clock::now();
    *reply.mutable_usage() = Log().usage();
    reply.mutable_usage()->set_connections(connections_.size());
    return SendFrame(control, reply.SerializeAsString(), After(kControlTimeout));
  }

  // Interceptions that are still ending may use it after the server has gone.
  static NodeLog& Log() {
    static NodeLog& log = *new NodeLog;
    return log;
  }

  Result<> Update(Address address, const Guest& guest, Reply& reply) {
    const Policy policy = TRY(Policy::Create(plan_, guest.ns(), guest.egress()));
    ClientPtr& client = clients_[address];
    if (!client) client = std::make_shared<Client>(plan_->wildcard_names(), Log());
    client->Update(guest, policy);
    ResetIf(address, [](const Connection& connection) { return !connection.IsAllowed(); });
    for (const Address server : client->direct.Withdraw(
             [&](const auto& name) { return !policy.ResolvesDirectly(name); })) {
      Reply::Route& route = *reply.add_withdrawn();
      route.set_guest(address);
      route.set_server(server);
    }
    return {};
  }

  void ResetIf(Address guest, const std::function<bool(const Connection&)>& test) {
    for (auto it = connections_.lower_bound(uint64_t{guest} << 32);
         it != connections_.end() && it->first >> 32 == guest;) {
      it = test(*it->second) ? connections_.erase(it) : std::next(it);
    }
  }

  ClientPtr Find(Address address) const {
    const auto found = clients_.find(address);
    return found == clients_.end() ? nullptr : found->second;
  }

  void ReadQuery() {
    std::array<char, 512> packet;
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    const int socket = sockets_.dns.get();
    const ssize_t count = recvfrom(socket, packet.data(), packet.size(), 0, Generic(peer), &size);
    const auto query = ParseDnsQuery({packet.data(), static_cast<size_t>(std::max(count, 0L))});
    const ClientPtr client = Find(ntohl(peer.sin_addr.s_addr));
    // One that an earlier husk started asks again, by when this one has adopted it.
    if (!query || !client) return;
    names_.Answer(client, *query, [socket, peer, query = *query](const std::string& whole) {
      const std::string reply = FitInDatagram(query, whole);
      sendto(socket, reply.data(), reply.size(), 0, reinterpret_cast<const sockaddr*>(&peer),
             sizeof peer);
    });
  }

  void Accept() {
    sockaddr_in peer{}, asked{};
    socklen_t size = sizeof peer;
    Fd socket(accept4(sockets_.listener.get(), Generic(peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE) accept_from_ = After(100ms);
      return;
    }
    ResetOnClose(socket, true);
    const Address guest = ntohl(peer.sin_addr.s_addr);
    const ClientPtr client = Find(guest);
    if (!client || getsockopt(socket.get(), IPPROTO_IP, SO_ORIGINAL_DST, &asked, &size) < 0) return;
    const Address address = ntohl(asked.sin_addr.s_addr);
    const Tunnel::Destination to{client->NameAt(address), address, ntohs(asked.sin_port)};
    if (client->connections >= (connections_.size() < kMostForNode ? kMostForGuest : kAssured)) {
      return client->Record(
          Failed(DecisionOn("tcp", to.name, to.name.empty() ? address : 0, to.port),
                 "the sandbox has too many connections through the proxy"));
    }
    const uint64_t token = uint64_t{guest} << 32 | ++accepted_;
    Accepted accepted{std::move(socket), client, epoll_.get(), token};
    std::shared_ptr<Connection> connection;
    if (plan_->taps().Contains(address)) {
      connection = std::make_shared<DnsStream>(std::move(accepted), names_);
    } else {
      connection = std::make_shared<Tunnel>(std::move(accepted), to, names_, interceptor_);
    }
    if (connection->Begin()) connections_.emplace(token, std::move(connection));
  }

  void AdvanceConnections() {
    std::array<epoll_event, 16> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const uint64_t token = event.data.u64;
      const auto found = connections_.find(token);
      if (found == connections_.end()) continue;
      found->second->last_event = Clock::now();
      if (!found->second->Advance(event.events)) connections_.erase(found);
    }
  }

  void Sweep() {
    const Clock::time_point now = Clock::now();
    next_sweep_ = now + 1s;
    std::erase_if(connections_, [&](const auto& entry) {
      return now - entry.second->last_event > entry.second->Patience(timeouts_);
    });
  }

  void ReadPacketLog() {
    alignas(nlmsghdr) std::array<char, 8192> buffer;
    auto left = static_cast<int>(
        recv(sockets_.packet_log.get(), buffer.data(), buffer.size(), MSG_DONTWAIT));
    for (auto* entry = reinterpret_cast<nlmsghdr*>(buffer.data()); nlmsg_ok(entry, left) != 0;
         entry = nlmsg_next(entry, &left)) {
      const auto attribute = [&](int type) {
        const nlattr* found = nlmsg_find_attr(entry, sizeof(nfgenmsg), type);
        return found == nullptr
                   ? ""
                   : std::string_view(static_cast<char*>(nla_data(found)), nla_len(found));
      };
      if (const auto packet = ParsePacket(attribute(NFULA_PAYLOAD))) {
        Record(*packet, attribute(NFULA_PREFIX).starts_with("allowed"));
      }
    }
  }

  void Record(const Packet& packet, bool allowed) {
    const ClientPtr client = Find(packet.source);
    if (!client) return;
    const Address to = packet.destination;
    const std::string name = client->NameAt(to);
    Decision decision = DecisionOn(packet.protocol, name, name.empty() ? to : 0, packet.port);
    if (!name.empty() && packet.protocol != "tcp") {
      decision.set_verdict(Decision::REFUSED);
      decision.set_reason("a name that a rule lists is reached only by TCP");
    } else if (!allowed && client->policy()->AllowsAddress(to, packet.port)) {
      decision =
          Failed(decision, "the sandbox has too many connections, or its rules were changing");
    } else if (!allowed) {
      client->policy()->Explain(decision);
    }
    if (name.empty()) decision.set_name(client->direct.NameAt(to));
    client->Record(decision);
  }

  const Sockets sockets_;
  const Timeouts timeouts_;
  NameServer names_;
  Interceptor interceptor_;
  const Fd epoll_;
  std::shared_ptr<const AddressPlan> plan_;
  std::map<Address, ClientPtr> clients_;
  // By epoll token. A token's upper half is the guest's address, so each guest's are adjacent.
  std::map<uint64_t, std::shared_ptr<Connection>> connections_;
  uint32_t accepted_ = 0;
  // Accepting is paused until then: at first until the husk has named all of its guests, which it
  // ends by asking for a reply, and later when the process has run out of descriptors.
  Deadline accept_from_ = kNoDeadline;
  Deadline next_sweep_;
};

}  // namespace

Result<> Serve(Sockets sockets, const ServerOptions& options) {
  NameServer names = TRY(NameServer::Create(options.dns_server));
  Interceptor interceptor = TRY(Interceptor::Create(options.ca_file, options.timeouts));
  Fd epoll = TRY(Own(epoll_create1(EPOLL_CLOEXEC), "make an epoll set"));
  if (options.confine) TRY(options.confine());
  Server server(std::move(sockets), options.timeouts, std::move(names), std::move(interceptor),
                std::move(epoll));
  const Result<> served = server.Run();
  return served.error().code == ECONNRESET ? Result<>() : served;
}

}  // namespace ramet::husk::proxy
