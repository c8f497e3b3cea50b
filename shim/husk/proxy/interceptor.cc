#include "shim/husk/proxy/interceptor.h"

#include <algorithm>
#include <ranges>
#include <thread>

#include "shim/husk/proxy/dial.h"
#include "shim/husk/proxy/http.h"

namespace ramet::husk::proxy {

struct Interceptor::Shared {
  using Context = x509::Owned<SSL_CTX, SSL_CTX_free>;

  const Timeouts timeouts;
  const Context to_guests{SSL_CTX_new(TLS_server_method())};
  const Context to_servers{SSL_CTX_new(TLS_client_method())};
  // The most for one namespace.
  FairShare threads{8192};
};

namespace {

using namespace std::chrono_literals;

constexpr auto kCredentialsPatience = 30s;
// A guest's clock may be off.
constexpr std::chrono::days kCertificateSlack{30};
constexpr std::array<unsigned char, 9> kHttp11{8, 'h', 't', 't', 'p', '/', '1', '.', '1'};

int SelectHttp11(SSL*, const unsigned char** chosen, unsigned char* size,
                 const unsigned char* offers, unsigned offers_size, void*) {
  unsigned char* found = nullptr;
  const int outcome =
      SSL_select_next_proto(&found, size, kHttp11.data(), kHttp11.size(), offers, offers_size);
  *chosen = found;
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

class Session {
 public:
  Session(std::shared_ptr<Interceptor::Shared> shared, Interception given)
      : shared_(std::move(shared)), given_(std::move(given)) {}

  void Run(std::atomic<bool>& ended) {
    const Result<> served = Serve();
    given_.server = Fd();
    if (served) {
      ResetOnClose(*given_.guest, false);
      ended = true;
      guest_->Finish();
      // To close with some of a request unread would reset it, and could lose the response.
      const Deadline deadline = After(shared_->timeouts.preface);
      (void)Pump(nullptr, [&]() -> Result<bool> {
        guest_->input.clear();
        return guest_->ended || Clock::now() > deadline;
      });
      shutdown(given_.guest->get(), SHUT_RDWR);
    } else {
      Reset(*given_.guest);
    }
  }

 private:
  Decision About() const { return DecisionOn("http", given_.name, 0, given_.port); }

  std::vector<Egress::Header> Headers() const {
    return given_.client->policy()->Headers(given_.name, given_.port, given_.tls);
  }

  // It fails if the guest's connection has to be reset.
  Result<> Serve() {
    if (const Result<> accepted = Accept(); !accepted) {
      given_.client->Record(Failed(About(), "no TLS with the guest: " + accepted.error().message));
      return accepted.error();
    }
    while (TRY(ServeRequest())) {
    }
    return Pump(nullptr, [&]() -> Result<bool> { return guest_->output.empty(); });
  }

  Result<> Accept() {
    Tls tls;
    if (given_.tls) {
      const Credentials credentials =
          TRY(given_.client->AwaitCredentials(Headers(), After(kCredentialsPatience)));
      const x509::Credential authority{credentials.certificate(), credentials.private_key()};
      const auto now = WallClock::now();
      const x509::Credential own = TRY(
          x509::Make(given_.name, &authority, now - kCertificateSlack, now + kCertificateSlack));
      tls.reset(SSL_new(shared_->to_guests.get()));
      SSL_use_certificate(tls.get(), x509::ReadCertificate(own.certificate).get());
      SSL_use_PrivateKey(tls.get(), x509::ReadKey(own.key).get());
      SSL_set_accept_state(tls.get());
    }
    guest_ = std::make_unique<Peer>(*given_.guest, std::move(tls));
    return guest_->Handshake(After(shared_->timeouts.preface));
  }

  // Returns whether another may follow.
  Result<bool> ServeRequest() {
    RequestReader request;
    Result<bool> has_head = false;
    TRY(Pump(nullptr, [&]() -> Result<bool> {
      has_head = request.ReadHead(guest_->input);
      return !has_head || *has_head || guest_->ended;
    }));
    if (!has_head) return Answer(Refusal("it is malformed: " + has_head.error().message));
    if (!*has_head) return false;
    const Decision decision = Prepare(request.head());
    if (decision.verdict() != Decision::ALLOWED) return Answer(decision);

    Fd socket = std::move(given_.server);
    const Result<std::unique_ptr<Peer>> server = Dial(socket);
    if (!server) return Answer(Failed(About(), server.error().message));
    given_.client->Record(decision);
    (*server)->output = request.head().Format();
    const bool goes_on = TRY(Exchange(request, **server));
    ResetOnClose(socket, false);
    (*server)->Finish();
    return goes_on;
  }

  Decision Refusal(std::string reason) const {
    Decision refusal = Failed(About(), std::move(reason));
    refusal.set_verdict(Decision::REFUSED);
    return refusal;
  }

  bool Answer(const Decision& decision) {
    given_.client->Record(decision);
    guest_->output += ResponseTo(decision);
    return false;
  }

  // Checks the request, and sets its headers.
  Decision Prepare(RequestHead& head) const {
    if (head.method == "TRACE" || head.method == "CONNECT") {
      return Refusal(head.method + " isn't passed to a host that gets a credential");
    }
    for (const std::string& host : head.Hosts()) {
      if (CanonicalName(host) == given_.name) continue;
      Decision refusal = Refusal("this connection is only for " + given_.name);
      refusal.set_name(CanonicalName(host));
      return refusal;
    }
    if (head.Find("Host").empty()) head.fields.emplace_back("Host", given_.name);
    // After it, requests could name any host.
    if (!head.Find("HTTP2-Settings").empty()) head.Remove("Upgrade");

    const std::vector<Egress::Header> headers = Headers();
    const auto credentials = given_.client->AwaitCredentials(headers, After(kCredentialsPatience));
    if (!credentials) return Failed(About(), credentials.error().message);
    std::string names;
    // The first rule wins.
    for (const Egress::Header& header : std::views::reverse(headers)) {
      const auto& value = *std::ranges::find_if(credentials->values(), [&](const auto& each) {
        return each.secret() == header.secret() && each.key() == header.key();
      });
      if (!value.problem().empty()) return Failed(About(), value.problem());
      head.Remove(header.name());
      head.fields.emplace_back(header.name(), header.prefix() + value.value());
      names = Cat(header.name(), names.empty() ? "" : ", ", names);
    }
    Decision allowed = About();
    allowed.set_reason("the proxy set " + names);
    return allowed;
  }

  // Uses `socket` if that is connected, and its server hasn't tired of waiting.
  Result<std::unique_ptr<Peer>> Dial(Fd& socket) const {
    const Deadline deadline = After(shared_->timeouts.preface);
    if (!socket || Poll(socket.get(), POLLIN, Clock::now())) {
      socket = TRY(BeginDial(given_.address, given_.port));
      std::array<pollfd, 1> connected{{{socket.get(), POLLOUT}}};
      TRY(Poll(connected, deadline));
      if (connected[0].revents != POLLOUT) return Fail("its server takes no connection");
    }
    Tls tls(given_.tls ? SSL_new(shared_->to_servers.get()) : nullptr);
    if (given_.tls) {
      std::string name = given_.name;
      if (!tls || SSL_set1_host(tls.get(), name.c_str()) != 1) return Fail("out of memory");
      SSL_ctrl(tls.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name.data());
      SSL_set_connect_state(tls.get());
    }
    auto server = std::make_unique<Peer>(socket, std::move(tls));
    TRY(server->Handshake(deadline).In("no TLS with its server"));
    return server;
  }

  // The body and the response stream side by side. Returns whether another request may follow.
  Result<bool> Exchange(RequestReader& request, Peer& server) {
    ResponseReader response(request.head());
    bool sent = false;
    TRY(Pump(&server, [&]() -> Result<bool> {
      if (!sent && server.has_room()) {
        sent = TRY(request.ReadBody(guest_->input, server.output));
        if (!sent && guest_->ended) return Fail("the guest has gone");
      }
      return guest_->has_room() &&
             TRY(response.Read(server.input, server.ended && !server.cut, guest_->output));
    }));
    if (!response.switched_protocols())
      return sent && request.keeps_alive() && response.keeps_alive();
    TRY(Pump(&server, [&]() -> Result<bool> {
      if (server.has_room()) server.output += std::exchange(guest_->input, {});
      if (guest_->has_room()) guest_->output += std::exchange(server.input, {});
      return (server.ended && server.input.empty()) ||
             (guest_->ended && guest_->input.empty() && server.output.empty());
    }));
    return false;
  }

  // Transfers bytes until `step`, which moves them from input to output, says that it is done.
  Result<> Pump(Peer* server, const std::function<Result<bool>()>& step) {
    const Timeouts& timeouts = shared_->timeouts;
    while (!TRY(step())) {
      if (guest_->broken || guest_->cut) return Fail("the guest has gone");
      if (server != nullptr && server->cut && guest_->output.empty())
        return Fail("the server has gone");
      const bool changed = guest_->Transfer();
      if ((server != nullptr && server->Transfer()) || changed) continue;
      std::array<pollfd, 2> fds{guest_->wanted(), {-1}};
      if (server != nullptr && server->wanted().events != 0) fds[1] = server->wanted();
      TRY(Poll(fds, After(guest_->ended ? timeouts.half_closed : timeouts.idle)));
      if (fds[0].events == 0 && fds[0].revents != 0) return Fail("the guest has gone");
    }
    return {};
  }

  const std::shared_ptr<Interceptor::Shared> shared_;
  Interception given_;
  std::unique_ptr<Peer> guest_;
};

}  // namespace

Result<Interceptor> Interceptor::Create(const std::string& ca_file, const Timeouts& timeouts) {
  const std::shared_ptr<Shared> shared(new Shared{timeouts});
  for (SSL_CTX* context : {shared->to_guests.get(), shared->to_servers.get()}) {
    if (context == nullptr) return Fail("can't set up TLS");
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    // HTTP says itself where a message ends, and many peers just close.
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  }
  SSL_CTX_set_num_tickets(shared->to_guests.get(), 0);
  SSL_CTX_set_alpn_select_cb(shared->to_guests.get(), SelectHttp11, nullptr);
  SSL_CTX* const to_servers = shared->to_servers.get();
  SSL_CTX_set_verify(to_servers, SSL_VERIFY_PEER, nullptr);
  for (const std::string& file : {std::string("/etc/ssl/certs/ca-certificates.crt"), ca_file}) {
    if (!file.empty() && SSL_CTX_load_verify_file(to_servers, file.c_str()) != 1) {
      return Fail(file, " has no certificates in PEM");
    }
  }
  return Interceptor(shared);
}

Result<std::shared_ptr<const std::atomic<bool>>> Interceptor::Start(Interception interception) {
  FairShare::Share share = shared_->threads.TryTake(interception.client->guest().ns());
  if (!share) return Fail("its namespace has its full share of connections with credentials");
  const auto ended = std::make_shared<std::atomic<bool>>();
  try {
    std::thread([session = Session(shared_, std::move(interception)), share = std::move(share),
                 ended]() mutable {
      session.Run(*ended);
      // It refers to what the session may be the last to hold.
      share.reset();
    }).detach();
  } catch (const std::system_error& error) {
    return Fail("the proxy can't start a thread: ", error.what());
  }
  return {ended};
}

}  // namespace ramet::husk::proxy
