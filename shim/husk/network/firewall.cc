#include "shim/husk/network/firewall.h"

#include <nftables/libnftables.h>

#include <algorithm>
#include <sstream>

#include "lib/base/sha256.h"
#include "shim/husk/network/uplink.h"
#include "shim/husk/policy/policy.h"

namespace ramet::husk {
namespace {

// A guest's packet meets the chains in this order: sources, egress, translate, then input or
// forward.
constexpr const char* kRuleset = R"(
table inet ramet {
  map policies { type ipv4_addr : verdict; }
  set node { type ipv4_addr; }
  set cluster { type ipv4_addr; flags interval; }
  # The guests that have a deadline, and those of them whose deadline is still to come.
  set fenced { type ipv4_addr; }
  set passes { type ipv4_addr; flags timeout; }
  # Those with connections from before their taps came here, for as long as the node remembers one.
  set moved { type ipv4_addr; flags timeout; timeout 5d; }
  set connections { type ipv4_addr; flags dynamic; size 65536; }
  set queries { type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65536; }
  set refusals { type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65536; }
  set admissions { type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65536; }

  chain rebuff {
    meta l4proto tcp reject with tcp reset
    reject with icmpx admin-prohibited
  }
  chain refuse {
    update @refusals { ip saddr limit rate 20/second burst 100 packets } $log_refused
    goto rebuff
  }
  # The proxy answers HTTP with a 403. Nothing private even seems to take a connection.
  chain explain {
    tcp dport 80 $public ip daddr != @cluster meta mark set $refused accept
    ct state established drop
    goto refuse
  }
  chain closed {
    $closed
    ip daddr @node goto refuse
    fib daddr type != unicast goto refuse
  }

  # Before fragments are joined or connections tracked. A forged packet gets no reply, because
  # the reply would go to the address's owner: after a fork, the child's source.
  chain sources {
    type filter hook prerouting priority -450;
    iifname $uplink ip saddr $range drop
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
    ct direction reply ip daddr $slots accept
    ct state new tcp flags & (syn | ack | fin | rst) != syn ip saddr != @moved goto rebuff
    # Any gateway's address will do, since a forked process may remember its source's.
    ip daddr $slots ip daddr & 0.0.0.3 == 0.0.0.1 meta l4proto { tcp, udp } th dport 53 goto dns
    ip daddr != $names jump closed
    ip saddr vmap @policies
    # It can miss while its rules change. One that they really forbid is forgotten, and so is new.
    ct state established drop
    goto refuse
  }

  chain dns {
    update @queries { ip saddr limit rate over 1000/second burst 1000 packets } drop
    accept
  }

  chain translate {
    type nat hook prerouting priority -110;
    iifname != $taps accept
    ip daddr $slots udp dport 53 redirect to :$dns_port
    ip daddr $range meta l4proto tcp redirect to :$proxy_port
    meta mark { $screened, $refused } meta l4proto tcp redirect to :$proxy_port
  }

  # No guest can fill the node's table of connections.
  chain count {
    add @connections { ip saddr ct count over 8192 } goto refuse
  }

  chain input {
    type filter hook input priority -10;
    iifname $uplink drop
    meta l4proto tcp ct state new jump count
  }

  chain forward {
    type filter hook forward priority -10;
    iifname $uplink oifname $uplink drop
    meta mark $refused drop
    ct state established, related accept
    iifname $uplink ip daddr @moved tcp flags & syn == 0 accept
    iifname $uplink goto rebuff
    jump count
    update @admissions { ip saddr limit rate 20/second burst 100 packets } $log_allowed
  }

  chain leave {
    type filter hook postrouting priority 90;
    ip daddr $range oifname $uplink drop
    ip daddr @fenced ip daddr != @passes drop
  }

  chain disguise {
    type nat hook postrouting priority 95;
    ip saddr @moved tcp flags & syn == 0 accept
    oifname $uplink masquerade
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
  const auto log = [&](const char* prefix) {
    if (ports.log_group == 0) return std::string();
    return Cat("log group ", ports.log_group, " snaplen 64 queue-threshold 1 prefix ", prefix);
  };
  std::string closed, is_public, ruleset = kRuleset;
  for (const Cidr& range : plan.not_public) is_public += Cat(" ip daddr != ", range.Format());
  for (const Cidr& range : plan.closed)
    closed += Cat("ip daddr ", range.Format(), " goto refuse\n");
  // Substituted here, since nftables' own variables would outlive the script and can't be defined
  // twice.
  const std::map<std::string, std::string> values{{"$taps", Cat('"', kTapPrefix, "*\"")},
                                                  {"$uplink", Cat('"', kUplink, '"')},
                                                  {"$range", plan.range.Format()},
                                                  {"$slots", plan.taps().Format()},
                                                  {"$names", plan.names().Format()},
                                                  {"$closed", closed},
                                                  {"$screened", Cat(kScreenMark)},
                                                  {"$dns_port", Cat(ports.dns)},
                                                  {"$proxy_port", Cat(ports.proxy)},
                                                  {"$log_refused", log("refused")},
                                                  {"$log_allowed", log("allowed")},
                                                  {"$refused", Cat(kRefusedMark)},
                                                  {"$public", is_public}};
  for (const auto& [name, value] : values) {
    for (size_t at = 0; (at = ruleset.find(name, at)) != std::string::npos;) {
      ruleset.replace(at, name.size(), value);
    }
  }
  return ruleset;
}

// What stays is left alone, so that no packet can miss it.
std::string SetScript(std::string_view set, const std::optional<std::set<Cidr>>& before,
                      const std::set<Cidr>& after) {
  const auto change = [&](const char* verb, const std::set<Cidr>& these,
                          const std::set<Cidr>& but) {
    std::string list;
    for (const Cidr& range : these) {
      if (!but.contains(range))
        list += range.length == 32 ? FormatAddress(range.base) + ", " : range.Format() + ", ";
    }
    return list.empty() ? "" : Cat(verb, " element inet ramet ", set, " { ", list, "}\n");
  };
  if (!before) return Cat("flush set inet ramet ", set, '\n', change("add", after, {}));
  return change("delete", *before, after) + change("add", after, *before);
}

}  // namespace

Firewall::Firewall(const NetNamespace& guests)
    : namespace_(guests), context_(nft_ctx_new(NFT_CTX_DEFAULT), nft_ctx_free) {
  nft_ctx_buffer_output(context_.get());
  nft_ctx_buffer_error(context_.get());
}

Result<std::unique_ptr<Firewall>> Firewall::Create(const NetNamespace& guests,
                                                   const AddressPlan& plan, ServicePorts ports) {
  const auto inside = TRY(guests.Enter());
  std::unique_ptr<Firewall> firewall(new Firewall(guests));
  std::string script;
  if (firewall->Run(kProbe)) {
    firewall->has_inherited_ = true;
    for (const char* chain : {"rebuff", "refuse", "explain", "closed", "sources", "egress", "dns",
                              "translate", "count", "input", "forward", "leave", "disguise"}) {
      script += EmptyChain(chain);
    }
  }
  TRY(firewall->Run(script + Ruleset(plan, ports)));
  return firewall;
}

Result<> Firewall::SetRanges(const AddressPlan& plan) {
  const std::scoped_lock lock(mutex_);
  std::set<Cidr> node(plan.node.begin(), plan.node.end());
  std::set<Cidr> cluster(plan.found.begin(), plan.found.end());
  const std::string script =
      SetScript("node", node_, node) + SetScript("cluster", cluster_, cluster);
  node_ = cluster_ = std::nullopt;
  if (!script.empty()) TRY(Run(script));
  node_ = std::move(node);
  cluster_ = std::move(cluster);
  return {};
}

Result<> Firewall::AdmitOldConnections(Address guest) {
  const std::scoped_lock lock(mutex_);
  TRY(Run(Cat("add element inet ramet moved { ", FormatAddress(guest), " }\n")));
  return {};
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

Result<std::string> Firewall::Run(const std::string& script) {
  const auto inside = TRY(namespace_.Enter());
  const int status = nft_run_cmd_from_buffer(context_.get(), script.c_str());
  // Reading a buffer empties it.
  std::string output = nft_ctx_get_output_buffer(context_.get());
  const std::string_view errors = nft_ctx_get_error_buffer(context_.get());
  if (status != 0) return Fail("change nftables: ", Printable(errors.substr(0, 400)));
  return output;
}

}  // namespace ramet::husk
