// Netfilter's state, in the calling thread's network namespace. All of these are thread-safe.
#pragma once

#include <functional>

#include "lib/base/fd.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk {

// A conntrack entry's original direction, before any address translation.
struct Flow {
  Address source = 0;
  Address destination = 0;
  uint8_t protocol = 0;
  // The source's port and the destination's, or 0 if the protocol has none.
  uint16_t source_port = 0;
  uint16_t port = 0;
};

// Deletes conntrack entries. It is slow, as it reads the whole table.
Result<> DeleteFlows(const std::function<bool(const Flow&)>& should_delete);

// A socket that gets the packets of each rule with `log group GROUP`.
Result<Fd> OpenPacketLog(uint16_t group);

}  // namespace ramet::husk
