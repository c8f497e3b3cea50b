// The husk's Prometheus metrics.
#pragma once

#include <memory>

#include "proto/husk.pb.h"
#include "proto/vmm.pb.h"
#include "shim/husk/resources/metering.h"

namespace ramet::husk {

// Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // In the text format. Only the sandboxes in `usage` have series.
  std::string Render(const MemoryUsage& usage) const;

  void Record(const vmm::Captured& capture, const snapshot::Snapshot& snapshot);
  void Record(const Vm::Timings& start);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ramet::husk
