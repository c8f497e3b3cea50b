// Whether a node's processor can run a saved guest. Placement and the load gate both go by this.
#pragma once

#include "lib/base/strings.h"
#include "lib/cpu/features.h"
#include "proto/husk.pb.h"

namespace ramet::husk {

// Empty if it can, or if either is unknown. The words follow "its CPU" or "this node's CPU".
inline std::string WhyUnfit(const Processor& node, const Processor& guest) {
  if (node.vendor().empty() || guest.vendor().empty()) return "";
  if (node.vendor() != guest.vendor()) {
    return Cat("is by ", node.vendor(), ", and the guest's was by ", Printable(guest.vendor(), 12));
  }
  const auto words = [](const Processor& processor) {
    return std::span<const uint32_t>(processor.features().data(), processor.features().size());
  };
  if (const std::string names = cpu::NameMissing(words(guest), words(node)); !names.empty()) {
    return "lacks " + names;
  }
  if (guest.tsc_khz() != 0 &&
      (guest.tsc_khz() < node.least_tsc_khz() || guest.tsc_khz() > node.most_tsc_khz())) {
    return Cat("lacks TSC scaling from its ", node.tsc_khz(), " kHz to the guest's ",
               guest.tsc_khz(), " kHz");
  }
  return "";
}

}  // namespace ramet::husk
