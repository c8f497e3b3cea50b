// One guest's TCP connection to a server, and the proxy's own to that server.
#pragma once

#include "shim/husk/proxy/connection.h"
#include "shim/husk/proxy/interceptor.h"
#include "shim/husk/proxy/name_server.h"

namespace ramet::husk::proxy {

// It buffers nothing: bytes leave one socket only once the other has taken them. If a rule sets
// headers on what it carries, it hands both sockets to an interceptor.
class Tunnel final : public Connection {
 public:
  struct Destination {
    // Empty if the guest has asked for the server's own address, and not for a stand-in.
    std::string name;
    Address asked = 0;
    uint16_t port = 0;
  };

  Tunnel(Accepted accepted, Destination destination, NameServer& names, Interceptor& interceptor);
  ~Tunnel() override;

  bool Begin() override;
  bool Advance(uint32_t events) override;
  bool IsAllowed() const override;
  Clock::duration Patience(const Timeouts& timeouts) const override;

 private:
  enum class State : uint8_t {
    kResolving,
    kConnecting,
    // The server may speak, and what the guest says first has yet to be judged.
    kPreface,
    kOpen,
    kIntercepted,
    // It waits to see whether the guest speaks HTTP, and so can be told why; and then for its end.
    kRefusing,
    kRefused,
  };
  enum class Stream : uint8_t { kOpen, kEnded, kFailed };

  Decision About() const;
  // Each of these returns false when the tunnel is over.
  bool OnResolved(Result<std::vector<Address>, Decision> addresses);
  bool ConnectToNext();
  bool OnConnecting(uint32_t events);
  bool CheckPreface();
  bool Intercept();
  bool Refuse(Decision why);
  bool AnswerRefusal();
  bool Carry(uint32_t events);

  // What the guest has sent so far. It is malformed if it can't become complete.
  ClientPreface PeekAtPreface();
  bool AllowsHost(const Policy& policy, const std::string& host) const;
  bool HasHeaders(const Policy& policy) const;
  Stream Copy(const Fd& from, const Fd& to) const;

  const Destination destination_;
  NameServer& names_;
  Interceptor& interceptor_;
  State state_ = State::kResolving;
  Fd server_;
  // The server's addresses. The first is the one in use.
  std::vector<Address> addresses_;
  bool has_spoken_ = false;
  ClientPreface preface_;
  Decision refusal_;
  std::shared_ptr<const std::atomic<bool>> interception_ended_;
  Stream up_ = Stream::kOpen;
  Stream down_ = Stream::kOpen;
};

}  // namespace ramet::husk::proxy
