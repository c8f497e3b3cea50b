// Looks host names up for guests, without blocking.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "shim/husk/policy/addresses.h"

struct ares_channeldata;

namespace ramet::husk::proxy {

// Not thread-safe. It uses DNS alone, so the node's hosts file and search list stay private.
class Resolver {
 public:
  // A name that has no address has an empty list.
  struct Answer {
    std::vector<Address> addresses;
    // The names that its CNAME records lead through.
    std::vector<std::string> aliases;
  };
  // An error means that nobody could tell.
  using Callback = std::function<void(const Result<Answer>&)>;
  // It is empty if none came.
  using PacketCallback = std::function<void(std::string_view packet)>;

  // `server` is "address:port", or empty for those in resolv.conf.
  static Result<std::unique_ptr<Resolver>> Create(const std::string& server);
  // Drops the callbacks that are still waiting.
  ~Resolver();

  // `done` is called within seven seconds for each server, and perhaps before this returns.
  void Lookup(const std::string& name, Callback done);
  // The same, for records of any type.
  void Query(const std::string& name, uint16_t type, PacketCallback done);
  // Fails the lookups that are under way.
  Result<> SetServer(const std::string& server);

  // Call Process when fd() is readable, or at deadline().
  int fd() const { return epoll_.get(); }
  Deadline deadline() const;
  void Process();

 private:
  explicit Resolver(Fd epoll) : epoll_(std::move(epoll)) {}

  Fd epoll_;
  ares_channeldata* channel_ = nullptr;
};

}  // namespace ramet::husk::proxy
