#include "shim/husk/proxy/resolver.h"

#include <ares.h>
#include <sys/epoll.h>

#include <array>

namespace ramet::husk::proxy {
namespace {

constexpr size_t kMaxAddresses = 8;

void WatchSocket(void* epoll, ares_socket_t socket, int readable, int writable) {
  const int fd = static_cast<Fd*>(epoll)->get();
  epoll_event event{.events = (readable != 0 ? EPOLLIN : 0U) | (writable != 0 ? EPOLLOUT : 0U),
                    .data = {.fd = socket}};
  epoll_ctl(fd, EPOLL_CTL_DEL, socket, nullptr);
  if (event.events != 0) epoll_ctl(fd, EPOLL_CTL_ADD, socket, &event);
}

void Finish(void* callback, int status, int /*timeouts*/, ares_addrinfo* answer) {
  const std::unique_ptr<Resolver::Callback> done(static_cast<Resolver::Callback*>(callback));
  Resolver::Answer found;
  std::vector<Address>& addresses = found.addresses;
  if (answer != nullptr) {
    for (const ares_addrinfo_node* node = answer->nodes; node != nullptr; node = node->ai_next) {
      if (node->ai_family != AF_INET || addresses.size() == kMaxAddresses) continue;
      addresses.push_back(ntohl(reinterpret_cast<sockaddr_in*>(node->ai_addr)->sin_addr.s_addr));
    }
    for (const ares_addrinfo_cname* link = answer->cnames; link != nullptr; link = link->next) {
      if (link->name != nullptr) found.aliases.emplace_back(link->name);
    }
    ares_freeaddrinfo(answer);
  }
  if (status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA) {
    (*done)(std::move(found));
  } else if (status != ARES_EDESTRUCTION) {
    (*done)(Fail(ares_strerror(status)));
  }
}

void FinishQuery(void* callback, int status, int /*timeouts*/, unsigned char* packet, int size) {
  const std::unique_ptr<Resolver::PacketCallback> done(
      static_cast<Resolver::PacketCallback*>(callback));
  if (status == ARES_EDESTRUCTION) return;
  (*done)({reinterpret_cast<char*>(packet), packet == nullptr ? 0 : static_cast<size_t>(size)});
}

}  // namespace

Result<std::unique_ptr<Resolver>> Resolver::Create(const std::string& server) {
  std::unique_ptr<Resolver> resolver(
      new Resolver(TRY(Own(epoll_create1(EPOLL_CLOEXEC), "make an epoll set"))));
  std::string dns_only = "b";
  ares_options options{};
  options.timeout = 1000;  // Milliseconds, doubled for each try.
  options.tries = 3;
  options.lookups = dns_only.data();
  options.sock_state_cb = WatchSocket;
  options.sock_state_cb_data = &resolver->epoll_;
  const int status = ares_init_options(
      &resolver->channel_, &options,
      ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB);
  if (status != ARES_SUCCESS) return Fail("set up DNS: ", ares_strerror(status));
  if (!server.empty()) TRY(resolver->SetServer(server));
  return resolver;
}

Result<> Resolver::SetServer(const std::string& server) {
  ares_cancel(channel_);
  if (ares_set_servers_ports_csv(channel_, server.c_str()) == ARES_SUCCESS) return {};
  return Fail("the DNS server \"", server, "\" is not address:port");
}

Resolver::~Resolver() {
  if (channel_ != nullptr) ares_destroy(channel_);
}

void Resolver::Lookup(const std::string& name, Callback done) {
  const ares_addrinfo_hints hints{.ai_flags = ARES_AI_NOSORT, .ai_family = AF_INET};
  // The final dot turns the search list off.
  ares_getaddrinfo(channel_, (name + '.').c_str(), nullptr, &hints, Finish,
                   new Callback(std::move(done)));
}

void Resolver::Query(const std::string& name, uint16_t type, PacketCallback done) {
  constexpr int kInternetClass = 1;
  ares_query(channel_, name.c_str(), kInternetClass, type, FinishQuery,
             new PacketCallback(std::move(done)));
}

Deadline Resolver::deadline() const {
  timeval left{};
  if (ares_timeout(channel_, nullptr, &left) == nullptr) return kNoDeadline;
  return After(std::chrono::seconds(left.tv_sec) + std::chrono::microseconds(left.tv_usec));
}

void Resolver::Process() {
  std::array<epoll_event, 8> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const int socket = event.data.fd;
    ares_process_fd(channel_, (event.events & ~EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD,
                    (event.events & EPOLLOUT) != 0 ? socket : ARES_SOCKET_BAD);
  }
  // Handles the timeouts.
  ares_process_fd(channel_, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

}  // namespace ramet::husk::proxy
