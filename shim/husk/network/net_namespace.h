#pragma once

#include <memory>
#include <string>

#include "lib/base/fd.h"

namespace ramet::husk {

// A network namespace. Thread-safe.
class NetNamespace {
 public:
  // The calling thread's.
  static Result<NetNamespace> Current();
  // An empty one, which lasts as long as something holds it.
  static Result<NetNamespace> Create();
  // The one that is mounted at `path`, or else a new one, mounted there to outlive this process.
  static Result<NetNamespace> Pinned(const std::string& path);
  static Result<> Unpin(const std::string& path);

  int fd() const { return fd_.get(); }

  // Until the result is destroyed the calling thread is in it, and so are the sockets that it
  // makes.
  Result<std::shared_ptr<void>> Enter() const;

 private:
  explicit NetNamespace(Fd fd) : fd_(std::move(fd)) {}

  Fd fd_;
};

}  // namespace ramet::husk
