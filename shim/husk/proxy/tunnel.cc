#include "shim/husk/proxy/tunnel.h"

#include <algorithm>
#include <array>

#include "shim/husk/proxy/dial.h"
#include "shim/husk/proxy/http.h"

namespace ramet::husk::proxy {
namespace {

constexpr size_t kMaxPrefaceBytes = 64 << 10;
// After this many copies, a busy tunnel yields to the others.
constexpr int kCopiesPerTurn = 4;
// The firewall refuses other ports itself.
constexpr uint16_t kHttpPort = 80;
// A client of HTTP speaks at once.
constexpr std::chrono::seconds kRefusalPatience{2};

}  // namespace

Tunnel::Tunnel(Accepted accepted, Destination destination, NameServer& names,
               Interceptor& interceptor)
    : Connection(std::move(accepted)),
      destination_(std::move(destination)),
      names_(names),
      interceptor_(interceptor) {
  Tune(*guest_);
  // Room for a whole preface, and no more for a guest to fill.
  SetOption(*guest_, SOL_SOCKET, SO_RCVBUF, int{2 * kMaxPrefaceBytes});
}

Tunnel::~Tunnel() {
  if (state_ != State::kIntercepted) return;
  Watch(EPOLL_CTL_DEL, *guest_);
  // That ends the interception too.
  if (!*interception_ended_) Reset(*guest_);
}

Decision Tunnel::About() const {
  const auto& [name, asked, port] = destination_;
  return name.empty() ? DecisionOn("tcp", client()->direct.NameAt(asked), asked, port)
                      : DecisionOn("tcp", name, 0, port);
}

bool Tunnel::Begin() {
  const auto& [name, asked, port] = destination_;
  const std::shared_ptr<const Policy> policy = client()->policy();
  if (name.empty() ? !policy->AllowsAddress(asked, port) : !policy->AllowsName(name, port)) {
    Decision why = client()->Refuse(About());
    return port == kHttpPort && Refuse(std::move(why));
  }
  if (name.empty()) return OnResolved(std::vector{asked});
  names_.Lookup(client(), About(), [this, self = weak_from_this()](auto addresses) {
    // Only an event can end it.
    if (!self.expired() && !OnResolved(std::move(addresses))) Watch(EPOLL_CTL_ADD, *guest_);
  });
  return true;
}

bool Tunnel::OnResolved(Result<std::vector<Address>, Decision> addresses) {
  if (!addresses) return destination_.port == kHttpPort && Refuse(addresses.error());
  addresses_ = *std::move(addresses);
  return ConnectToNext();
}

bool Tunnel::ConnectToNext() {
  for (; !addresses_.empty(); addresses_.erase(addresses_.begin())) {
    Result<Fd> server = BeginDial(addresses_.front(), destination_.port);
    if (!server) continue;
    server_ = *std::move(server);
    state_ = State::kConnecting;
    return Watch(EPOLL_CTL_ADD, server_);
  }
  client()->Record(Failed(About(), "its server takes no connection"));
  return false;
}

bool Tunnel::OnConnecting(uint32_t events) {
  if ((events & EPOLLERR) != 0) {
    addresses_.erase(addresses_.begin());
    return ConnectToNext();
  }
  if ((events & EPOLLOUT) == 0) return true;
  state_ = State::kPreface;
  addresses_.resize(1);
  client()->Record(About());
  return Watch(EPOLL_CTL_ADD, *guest_);
}

bool Tunnel::Advance(uint32_t events) {
  switch (state_) {
    case State::kConnecting:
      return OnConnecting(events);
    case State::kPreface:
      return CheckPreface() && (state_ > State::kOpen || Carry(events));
    case State::kOpen:
      return Carry(events);
    case State::kRefusing:
    case State::kRefused:
      return AnswerRefusal();
    case State::kIntercepted:
      return (events & (EPOLLHUP | EPOLLERR)) == 0;
    case State::kResolving:
      break;
  }
  return false;
}

bool Tunnel::Carry(uint32_t events) {
  if (down_ == Stream::kOpen) down_ = Copy(server_, *guest_);
  if (up_ == Stream::kOpen && state_ == State::kOpen) up_ = Copy(*guest_, server_);
  if (up_ == Stream::kEnded && down_ == Stream::kEnded) {
    // What is still queued gets delivered.
    ResetOnClose(*guest_, false);
    ResetOnClose(server_, false);
    return false;
  }
  return up_ != Stream::kFailed && down_ != Stream::kFailed && (events & EPOLLERR) == 0;
}

Tunnel::Stream Tunnel::Copy(const Fd& from, const Fd& to) const {
  for (int copies = 0; copies < kCopiesPerTurn; ++copies) {
    const CopyResult passed = CopyOnce(from, to);
    if (passed == CopyResult::kEnded) return Stream::kEnded;
    if (passed == CopyResult::kFailed) return Stream::kFailed;
    if (passed != CopyResult::kCopied) return Stream::kOpen;
  }
  return Watch(EPOLL_CTL_MOD, from) ? Stream::kOpen : Stream::kFailed;
}

ClientPreface Tunnel::PeekAtPreface() {
  using enum ClientPreface::State;
  // Polled before the read, so that if the guest has finished sending, the read below is known to
  // see all of it.
  pollfd end{.fd = guest_->get(), .events = POLLRDHUP};
  const bool finished = poll(&end, 1, 0) > 0;
  std::array<char, kMaxPrefaceBytes> buffer;
  const ssize_t count = recv(guest_->get(), buffer.data(), buffer.size(), MSG_PEEK);
  if (count < 0) return {errno == EAGAIN ? kIncomplete : kMalformed};
  if (count == 0) return {};
  has_spoken_ = true;
  ClientPreface preface = ParseClientPreface({buffer.data(), static_cast<size_t>(count)});
  const bool can_grow = !finished && static_cast<size_t>(count) < buffer.size();
  if (preface.state == kIncomplete && !can_grow) preface.state = kMalformed;
  return preface;
}

bool Tunnel::AllowsHost(const Policy& policy, const std::string& host) const {
  const std::string name = CanonicalName(host);
  if (destination_.name.empty()) return !policy.DeniesName(name, destination_.port);
  return host == FormatAddress(destination_.asked) || policy.AllowsName(name, destination_.port);
}

bool Tunnel::HasHeaders(const Policy& policy) const {
  return preface_.protocol != ClientPreface::kOther &&
         !policy
              .Headers(destination_.name, destination_.port,
                       preface_.protocol == ClientPreface::kTls)
              .empty();
}

bool Tunnel::CheckPreface() {
  preface_ = PeekAtPreface();
  if (preface_.state != ClientPreface::State::kComplete) {
    return preface_.state == ClientPreface::State::kIncomplete;
  }
  const std::shared_ptr<const Policy> policy = client()->policy();
  for (const std::string& host : preface_.hosts) {
    if (AllowsHost(*policy, host)) continue;
    const char* protocol = preface_.protocol == ClientPreface::kTls ? "tcp" : "http";
    return Refuse(
        client()->Refuse(DecisionOn(protocol, CanonicalName(host), 0, destination_.port)));
  }
  if (HasHeaders(*policy)) return Intercept();
  state_ = State::kOpen;
  return true;
}

bool Tunnel::Intercept() {
  Watch(EPOLL_CTL_DEL, server_);
  auto ended = interceptor_.Start({.client = client(),
                                   .guest = guest_,
                                   .server = std::move(server_),
                                   .name = destination_.name,
                                   .address = addresses_.front(),
                                   .port = destination_.port,
                                   .tls = preface_.protocol == ClientPreface::kTls});
  if (!ended) {
    client()->Record(Failed(About(), ended.error().message));
    return false;
  }
  interception_ended_ = *std::move(ended);
  state_ = State::kIntercepted;
  return Watch(EPOLL_CTL_MOD, *guest_, 0);
}

bool Tunnel::Refuse(Decision why) {
  refusal_ = std::move(why);
  server_ = Fd();
  const bool watched = std::exchange(state_, State::kRefusing) == State::kPreface;
  return Watch(watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, *guest_);
}

bool Tunnel::AnswerRefusal() {
  if (state_ == State::kRefusing) {
    const ClientPreface preface = PeekAtPreface();
    if (preface.state == ClientPreface::State::kIncomplete) return true;
    if (preface.protocol != ClientPreface::kHttp) return false;
    const std::string response = ResponseTo(refusal_);
    send(guest_->get(), response.data(), response.size(), MSG_NOSIGNAL);
    shutdown(guest_->get(), SHUT_WR);
    ResetOnClose(*guest_, false);
    state_ = State::kRefused;
  }
  // To close with some of the request unread would reset it, and could lose the response.
  std::array<char, kMaxPrefaceBytes> unread;
  const ssize_t count = recv(guest_->get(), unread.data(), unread.size(), MSG_TRUNC);
  return count > 0 ? Watch(EPOLL_CTL_MOD, *guest_) : count < 0 && errno == EAGAIN;
}

bool Tunnel::IsAllowed() const {
  const auto& [name, asked, port] = destination_;
  const std::shared_ptr<const Policy> policy = client()->policy();
  const auto is_target = [&](Address address) {
    return destination_.name.empty()
               ? policy->AllowsAddress(address, destination_.port)
               : policy->AllowsTarget(destination_.name, address, destination_.port);
  };
  if (state_ >= State::kRefusing) return true;
  if (!name.empty() && !policy->AllowsName(name, port)) return false;
  if (!std::ranges::all_of(addresses_, is_target)) return false;
  return state_ < State::kOpen || (HasHeaders(*policy) == (state_ == State::kIntercepted) &&
                                   std::ranges::all_of(preface_.hosts, [&](const auto& h) {
                                     return AllowsHost(*policy, h);
                                   }));
}

Clock::duration Tunnel::Patience(const Timeouts& timeouts) const {
  // The interceptor keeps its own time.
  if (state_ == State::kIntercepted) return Clock::duration::max();
  if (state_ >= State::kRefusing) return kRefusalPatience;
  if (state_ == State::kPreface && has_spoken_) return timeouts.preface;
  return up_ == Stream::kOpen && down_ == Stream::kOpen ? timeouts.idle : timeouts.half_closed;
}

}  // namespace ramet::husk::proxy
