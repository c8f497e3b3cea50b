// The husk's side of its proxy. proto/proxy.proto has the contract.
#pragma once

#include <map>
#include <mutex>

#include "lib/base/thread.h"
#include "shim/husk/network/firewall.h"
#include "shim/husk/network/networks.h"

namespace ramet::husk {

// Keeps a proxy running, and tells each new one all that the last was told. Thread-safe.
class ProxyLink {
 public:
  // Makes its sockets in the calling thread's network namespace.
  static Result<std::unique_ptr<ProxyLink>> Create(StartProxy start);
  ~ProxyLink();

  ServicePorts ports() const { return ports_; }

  // It has been sent a plan by now. The proxy runs in the calling thread's network namespace.
  Result<> Start();
  // A proxy that doesn't take it is replaced, which resets its connections, and the reply is empty.
  proxy::Reply Send(const proxy::Request& request);

 private:
  explicit ProxyLink(StartProxy start) : start_(std::move(start)) {}
  void Supervise(const std::stop_token& stop);
  // These two need the lock.
  Result<> Launch();
  Result<proxy::Reply> Deliver(const proxy::Request& request) const;

  const StartProxy start_;
  ServicePorts ports_;
  Fd dns_;
  Fd listener_;
  Fd packet_log_;

  std::mutex mutex_;  // Guards the next four.
  std::shared_ptr<void> process_;
  Fd control_;
  bool stopping_ = false;
  // The latest for each guest, and under the address 0 the plan.
  std::map<Address, proxy::Request> told_;
  Thread supervisor_;
};

}  // namespace ramet::husk
