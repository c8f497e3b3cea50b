// Who uses how much of a node's memory, with each shared layer counted once.
#pragma once

#include <string>
#include <vector>

#include "proto/proxy.pb.h"
#include "shim/store/extent_map.h"

namespace ramet::husk {

// A sandbox, or with no name a template, a fork point or a pool's member.
struct Holder {
  std::string ns;
  std::string name;
  uint64_t private_bytes = 0;
  std::vector<store::FileUsage> layers;
  uint64_t disk_bytes = 0;
};

struct MemoryUsage {
  struct Sandbox {
    std::string ns;
    std::string name;
    // What deleting it would free.
    uint64_t unique_bytes = 0;
    // Layers that something else holds too, and an even share of those among their holders.
    uint64_t shared_bytes = 0;
    uint64_t share_bytes = 0;
    uint64_t disk_bytes = 0;
  };
  std::vector<Sandbox> sandboxes;
  uint64_t total_bytes = 0;
  size_t dormant_vmms = 0;
  int64_t room_bytes = 0;
  int64_t disk_room_bytes = 0;
  size_t stalled_sandboxes = 0;
  bool usable = false;
  proxy::Usage proxy;
};

MemoryUsage Meter(const std::vector<Holder>& holders);

}  // namespace ramet::husk
