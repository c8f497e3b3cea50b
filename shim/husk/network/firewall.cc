#include "shim/husk/network/firewall.h"

#include <nftables/libnftables.h>
#include <sys/eventfd.h>

#include <array>
#include <set>
#include <sstream>

#include "lib/base/log.h"
#include "lib/base/sha256.h"
#include "shim/husk/network/netlink.h"

namespace ramet::husk {
namespace {

// A guest's packet meets the chains in this order: sources, egress, translate, then input or
// forward. `egress` comes before any address is translated, so that it judges what the guest asked
// for: a Service's address and not its Pod's, and a node port as the node's.
constexpr std::string_view kRuleset = R"(
table inet ramet {
  map policies { type ipv4_addr : verdict; }
  # The guests that have a deadline, and those of them whose deadline is still to come.
  set fenced { type ipv4_addr; }
  set passes { type ipv4_addr; flags timeout; }
  set connections { type ipv4_addr; flags dynamic; size 65536; }
  set queries { type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65536; }

  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject with icmpx admin-prohibited
  }

  # Before fragments are joined or connections tracked. A forged packet gets no reply, because
  # the reply would go to the address's owner: after a fork, the child's source.
  chain sources {
    type filter hook prerouting priority -450;
    iifname != $taps iif != lo ip saddr $range drop
    iifname != $taps accept
    ip saddr @fenced ip saddr != @passes drop
    ip saddr $range ip saddr & 0.0.0.3 == 0.0.0.2 fib saddr . iif oif exists accept
    drop
  }

  chain egress {
    type filter hook prerouting priority -150;
    iifname != $taps accept
    # A late or repeated packet can count as invalid, and a reset would end a sound connection.
    ct state invalid drop
    # The husk's own connections, to the ports of a sandbox's Service.
    meta l4proto tcp ct direction reply socket transparent 1 accept
    ct state new tcp flags & (syn | ack | fin | rst) != syn goto refuse
    # Any gateway's address will do, since a forked process may remember its source's.
    ip daddr $slots ip daddr & 0.0.0.3 == 0.0.0.1 udp dport 53 goto dns
    ip daddr != $names jump closed
    ip daddr != $names fib daddr type != unicast goto refuse
    ip saddr vmap @policies
    # It can miss while its rules change. One that they really forbid is forgotten, and so is new.
    ct state established drop
    goto refuse
  }

  chain dns {
    update @queries { ip saddr limit rate over 500/second burst 500 packets } drop
    accept
  }

  chain translate {
    type nat hook prerouting priority -110;
    iifname $taps ip daddr $names meta l4proto tcp redirect to :$proxy_port
    iifname $taps ip daddr $slots udp dport 53 redirect to :$dns_port
  }

  # The test of the socket keeps guests from a program that takes a dead husk's port.
  chain input {
    type filter hook input priority -10;
    tcp dport $proxy_port socket transparent 1 goto admit
    udp dport $dns_port socket transparent 1 goto admit
    iifname $taps meta l4proto tcp ct direction reply socket transparent 1 accept
    iifname $taps goto refuse
  }

  chain forward {
    type filter hook forward priority -10;
    iifname $taps jump closed
    iifname $taps tcp flags syn tcp option maxseg size set rt mtu
    iifname $taps goto admit
    oifname $taps ct state established, related accept
    ip daddr $range goto refuse
  }

  # No guest can fill the node's table of connections.
  chain admit {
    iifname != $taps goto refuse
    ct state new add @connections { ip saddr ct count over 4096 } goto refuse
    accept
  }

  chain leave {
    type filter hook postrouting priority 90;
    ip daddr $range oifname != $taps oif != lo drop
    ip daddr @fenced ip daddr != @passes drop
  }

  chain disguise {
    type nat hook postrouting priority 95;
    iifname $taps ip saddr $slots masquerade
  }
}
)";

// Succeeds if the table is there.
constexpr const char* kProbe = "list map inet ramet policies";

constexpr std::string_view kPolicyPrefix = "policy-";

// Derived from the rules alone, so a restarted husk gives a chain the same name.
std::string ChainName(const std::string& rules) {
  return Cat(kPolicyPrefix, Sha256(rules).substr(0, 32));
}

std::string EmptyChain(std::string_view name) {
  return Cat("add chain inet ramet ", name, "\nflush chain inet ramet ", name, '\n');
}

std::string ChainScript(std::string_view name, const std::string& rules) {
  return Cat("table inet ramet {\nchain ", name, " {\n", rules, "}\n}\n");
}

std::string Element(std::string_view verb, std::string_view guest, const std::string& chain = "") {
  return Cat(verb, " element inet ramet policies { ", guest, chain.empty() ? "" : " : jump ", chain,
             " }\n");
}

// An element is added before it is deleted, since it needn't be there.
std::string DeadlineScript(Address guest, Deadline deadline) {
  const auto element = [&](std::string_view verb, std::string_view set, std::string_view more) {
    return Cat(verb, " element inet ramet ", set, " { ", FormatAddress(guest), more, " }\n");
  };
  const std::string cleared =
      element("add", "fenced", "") + element("add", "passes", "") + element("delete", "passes", "");
  if (deadline == kNoDeadline) return cleared + element("delete", "fenced", "");
  const int64_t seconds = (deadline - Clock::now()) / std::chrono::seconds(1);
  if (seconds <= 0) return cleared;
  // nft reads only so many digits in one unit.
  constexpr int kDay = 24 * 60 * 60;
  return cleared +
         element("add", "passes", Cat(" timeout ", seconds / kDay, "d", seconds % kDay, "s"));
}

std::string Ruleset(const AddressPlan& plan, ServicePorts ports) {
  std::string closed;
  for (const Cidr& range : plan.closed)
    closed += Cat("ip daddr ", range.Format(), " goto refuse\n");
  std::string ruleset =
      Cat("table inet ramet { chain closed {}; }", kRuleset, ChainScript("closed", closed));
  // Substituted here, since nftables' own variables would outlive the script and can't be defined
  // twice.
  const std::map<std::string, std::string> values{
      {"$taps", Cat('"', kTapPrefix, "*\"")}, {"$range", plan.range.Format()},
      {"$slots", plan.taps().Format()},       {"$names", plan.names().Format()},
      {"$dns_port", Cat(ports.dns)},          {"$proxy_port", Cat(ports.proxy)}};
  for (const auto& [name, value] : values) {
    for (size_t at = 0; (at = ruleset.find(name, at)) != std::string::npos;) {
      ruleset.replace(at, name.size(), value);
    }
  }
  return ruleset;
}

}  // namespace

Firewall::Firewall(std::string ruleset)
    : ruleset_(std::move(ruleset)), context_(nft_ctx_new(NFT_CTX_DEFAULT), nft_ctx_free) {
  nft_ctx_buffer_output(context_.get());
  nft_ctx_buffer_error(context_.get());
}

Result<std::unique_ptr<Firewall>> Firewall::Create(const AddressPlan& plan, ServicePorts ports) {
  std::unique_ptr<Firewall> firewall(new Firewall(Ruleset(plan, ports)));
  firewall->stop_ = TRY(Own(eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  Fd watch = TRY(WatchNftables());
  std::string script;
  if (firewall->Run(kProbe)) {
    firewall->has_inherited_ = true;
    for (const char* chain : {"refuse", "closed", "sources", "egress", "dns", "translate", "input",
                              "forward", "admit", "leave", "disguise"}) {
      script += EmptyChain(chain);
    }
  }
  TRY(firewall->Run(script + firewall->ruleset_));
  firewall->watcher_ = std::thread(&Firewall::WatchTable, firewall.get(), std::move(watch));
  return firewall;
}

Firewall::~Firewall() { StopWatching(); }

void Firewall::StopWatching() {
  if (!watcher_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  watcher_.join();
}

void Firewall::WatchTable(const Fd& watch) {
  for (bool failed = false;;) {
    std::array<pollfd, 2> fds{{{stop_.get(), POLLIN}, {watch.get(), POLLIN}}};
    (void)Poll(fds, failed ? After(std::chrono::seconds(1)) : kNoDeadline);
    if (fds[0].revents != 0) return;
    if (!MayHaveLostTable(watch) && !failed) continue;
    const std::scoped_lock lock(mutex_);
    failed = false;
    if (Run(kProbe)) continue;
    const Result<> rebuilt = Rebuild();
    failed = !rebuilt;
    LogWarning("something removed the nftables table inet ramet; ",
               rebuilt ? "it is back" : rebuilt.error().message);
  }
}

Result<> Firewall::Set(Address guest, const std::string& rules) {
  const std::scoped_lock lock(mutex_);
  const auto old = guests_.find(guest);
  const bool known = old != guests_.end();
  if (known && old->second->first == rules) return {};

  const std::string address = FormatAddress(guest);
  const std::string name = rules.empty() ? "" : ChainName(rules);
  const Result<std::string> inherited =
      !known && has_inherited_ ? Run(Element("get", address)) : Error();
  std::string script;
  if (!inherited || name.empty() || inherited->find(name) == std::string::npos) {
    if (known || inherited) script += Element("delete", address);
    if (known && old->second->second.guests == 1 && !has_inherited_) {
      script += Cat("delete chain inet ramet ", old->second->second.name, '\n');
    }
    if (!name.empty() && !chains_.contains(rules))
      script += EmptyChain(name) + ChainScript(name, rules);
    if (!name.empty()) script += Element("add", address, name);
  }
  if (!script.empty()) TRY(Run(script));

  if (known) {
    if (--old->second->second.guests == 0) chains_.erase(old->second);
    guests_.erase(old);
  }
  if (!rules.empty()) {
    guests_[guest] = chains_.try_emplace(rules, Chain{.name = name}).first;
    ++guests_[guest]->second.guests;
  }
  return {};
}

Result<> Firewall::SetDeadline(Address guest, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  TRY(Run(DeadlineScript(guest, deadline)));
  deadlines_[guest] = deadline;
  if (deadline == kNoDeadline) deadlines_.erase(guest);
  return {};
}

Result<> Firewall::DropInherited() {
  const std::scoped_lock lock(mutex_);
  if (!has_inherited_) return {};
  std::set<std::string> ours;
  for (const auto& [guest, chain] : guests_)
    ours.insert({FormatAddress(guest), chain->second.name});
  std::string elements = "flush set inet ramet fenced\nflush set inet ramet passes\n", chains;
  for (const auto& [guest, deadline] : deadlines_) elements += DeadlineScript(guest, deadline);
  std::istringstream listing(TRY(Run("list table inet ramet")));
  for (std::string before, word; listing >> word; before = word) {
    const bool is_key = word == ":" && before != "ipv4_addr";
    if (is_key && !ours.contains(before)) elements += Element("delete", before);
    if (before == "chain" && word.starts_with(kPolicyPrefix) && !ours.contains(word)) {
      chains += Cat("delete chain inet ramet ", word, '\n');
    }
  }
  TRY(Run(elements + chains));
  has_inherited_ = false;
  return {};
}

Result<> Firewall::Remove() {
  StopWatching();
  const std::scoped_lock lock(mutex_);
  TRY(Run("add table inet ramet\ndelete table inet ramet\n"));
  return {};
}

Result<> Firewall::Rebuild() {
  std::string script = "add table inet ramet\ndelete table inet ramet\n" + ruleset_;
  for (const auto& [rules, chain] : chains_) script += ChainScript(chain.name, rules);
  for (const auto& [guest, chain] : guests_)
    script += Element("add", FormatAddress(guest), chain->second.name);
  for (const auto& [guest, deadline] : deadlines_) script += DeadlineScript(guest, deadline);
  TRY(Run(script));
  has_inherited_ = false;
  return {};
}

Result<std::string> Firewall::Run(const std::string& script) {
  const int status = nft_run_cmd_from_buffer(context_.get(), script.c_str());
  // Reading a buffer empties it.
  std::string output = nft_ctx_get_output_buffer(context_.get());
  const std::string_view errors = nft_ctx_get_error_buffer(context_.get());
  if (status != 0) return Fail("change nftables: ", Printable(errors.substr(0, 400)));
  return output;
}

}  // namespace ramet::husk
