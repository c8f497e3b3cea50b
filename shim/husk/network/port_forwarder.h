// Forwards TCP ports of the node to ports of a guest, for its Service.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "lib/base/fd.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk {

// Destruction closes the ports, and leaves alone the connections that came through them.
class PortForwarder {
 public:
  // A connection past this many is reset.
  static constexpr int kMaxConnections = 256;

  struct Connection {
    Fd socket;
    // Becomes readable when the VM has ended. `socket` alone wouldn't show that, since a dead guest
    // sends no FIN.
    Fd gone;
  };
  // Connects to one of the guest's ports, if the client may. That can take long, and is called on
  // many threads.
  using Dial = std::function<Result<Connection>(uint16_t port, Address client)>;
  // Maps each guest port to the node port that leads to it.
  using Ports = std::map<uint16_t, uint16_t>;

  // Where the wanted node port is 0 or in use, any free port is taken. Listeners that `previous`
  // has are shared, so they stay open throughout.
  static Result<std::unique_ptr<PortForwarder>> Open(const Ports& wanted, Dial dial,
                                                     const PortForwarder* previous = nullptr);
  ~PortForwarder();

  const Ports& ports() const { return ports_; }

 private:
  PortForwarder() = default;
  void Accept();

  Dial dial_;
  Ports ports_;
  std::map<uint16_t, Fd> listeners_;
  std::shared_ptr<std::atomic<int>> connections_ = std::make_shared<std::atomic<int>>(0);
  Fd stop_;
  std::thread acceptor_;
};

}  // namespace ramet::husk
