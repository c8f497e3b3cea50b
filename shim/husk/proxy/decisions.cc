#include "shim/husk/proxy/decisions.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/control/egress.h"

namespace ramet::husk::proxy {
namespace {

// Of each of a guest's two lists.
constexpr size_t kMaxDecisions = 128;
constexpr int kLinesPerSecond = 50;

auto SubjectOf(const Decision& d) {
  return std::tuple(d.verdict(), d.address(), d.port(), std::string_view(d.name()),
                    std::string_view(d.protocol()), std::string_view(d.reason()));
}

}  // namespace

Decision DecisionOn(std::string protocol, std::string name, Address address, uint16_t port) {
  Decision decision;
  decision.set_protocol(std::move(protocol));
  decision.set_name(std::move(name));
  decision.set_address(address);
  decision.set_port(port);
  return decision;
}

Decision Failed(Decision decision, std::string reason) {
  decision.set_verdict(Decision::FAILED);
  decision.set_reason(std::move(reason));
  return decision;
}

bool GuestLog::Add(Decision decision) {
  std::list<Decision>& list = decision.verdict() == Decision::ALLOWED ? allowed_ : others_;
  const auto earlier = std::ranges::find(list, SubjectOf(decision), SubjectOf);
  const bool is_new = earlier == list.end();
  decision.set_count(is_new ? 1 : earlier->count() + 1);
  decision.set_at_unix_ns(UnixNanos());
  if (!is_new) list.erase(earlier);
  list.push_front(std::move(decision));
  if (list.size() > kMaxDecisions) list.pop_back();
  return is_new;
}

Decisions GuestLog::List() const {
  Decisions all;
  for (const auto* list : {&allowed_, &others_})
    all.mutable_decisions()->Add(list->begin(), list->end());
  std::sort(all.mutable_decisions()->begin(), all.mutable_decisions()->end(),
            [](const Decision& a, const Decision& b) { return a.at_unix_ns() < b.at_unix_ns(); });
  return all;
}

void NodeLog::Count(const Decision& decision) {
  const std::scoped_lock lock(mutex_);
  ++counts_.at(decision.verdict());
}

void NodeLog::Write(const Guest& guest, const Decision& decision) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() >= second_ends_) {
    second_ends_ = After(std::chrono::seconds(1));
    lines_.clear();
  }
  if (++lines_[guest.ns()] > kLinesPerSecond) {
    ++dropped_;
    return;
  }
  nlohmann::json line{{"egress", VerdictName(decision.verdict())},
                      {"namespace", guest.ns()},
                      {"sandbox", guest.name()},
                      {"protocol", decision.protocol()},
                      {"unixTime", UnixNanos() / 1'000'000'000}};
  if (!decision.name().empty()) line["host"] = decision.name();
  if (decision.address() != 0) line["address"] = FormatAddress(decision.address());
  if (decision.port() != 0) line["port"] = decision.port();
  if (!decision.reason().empty()) line["reason"] = decision.reason();
  if (dropped_ > 0) line["droppedBefore"] = std::exchange(dropped_, 0);
  Log(LogLevel::kAudit, line.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
}

Usage NodeLog::usage() const {
  const std::scoped_lock lock(mutex_);
  Usage usage;
  usage.mutable_decisions()->Add(counts_.begin(), counts_.end());
  return usage;
}

}  // namespace ramet::husk::proxy
