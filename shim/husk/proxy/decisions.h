// What is kept of the decisions on guests' traffic. None has a path, a header or a body in it.
#pragma once

#include <array>
#include <list>
#include <mutex>

#include "lib/base/time.h"
#include "shim/husk/policy/addresses.h"

namespace ramet::husk::proxy {

// It is ALLOWED unless that is changed.
Decision DecisionOn(std::string protocol, std::string name, Address address, uint16_t port);
Decision Failed(Decision decision, std::string reason);

// One guest's latest, with repeats counted. What is allowed pushes no refusal out.
class GuestLog {
 public:
  // Returns whether it is no repeat.
  bool Add(Decision decision);
  Decisions List() const;

 private:
  std::list<Decision> allowed_;
  std::list<Decision> others_;
};

// For administrators: counts, and lines of JSON at a bounded rate. Thread-safe.
class NodeLog {
 public:
  void Count(const Decision& decision);
  void Write(const Guest& guest, const Decision& decision);
  Usage usage() const;

 private:
  mutable std::mutex mutex_;  // Guards the rest.
  std::array<uint64_t, Decision::Verdict_ARRAYSIZE> counts_{};
  // Within the present second: the lines of each namespace.
  Deadline second_ends_;
  std::map<std::string, int> lines_;
  uint64_t dropped_ = 0;
};

}  // namespace ramet::husk::proxy
