// Has a guest speak on a TCP connection on which it may only be waiting.
#pragma once

#include <span>

#include "shim/husk/network/netfilter.h"

namespace ramet::husk {

// Only a guest knows the sequence number that a reset needs. So this sends the source of each TCP
// flow a SYN-ACK in its peer's name, which conntrack ignores, and which RFC 5961 has the guest
// answer with an ACK. The firewall can reset that. It works in the calling thread's namespace.
Result<> Challenge(std::span<const Flow> flows);

}  // namespace ramet::husk
