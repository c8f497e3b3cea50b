#pragma once

#include <chrono>

#include "lib/base/fd.h"

namespace ramet::vmm {

// Keeps a guest's workload frozen until Thaw or destruction. It is the VMM that holds this, so no
// crash of the husk can leave a source frozen.
class Freezer {
 public:
  // `agent` is a new connection to the agent.
  explicit Freezer(Fd agent) : agent_(std::move(agent)) {}
  Freezer(const Freezer&) = delete;
  ~Freezer() { Thaw(); }

  Result<> Freeze(std::chrono::milliseconds timeout);
  void Thaw();

 private:
  Fd agent_;
};

}  // namespace ramet::vmm
