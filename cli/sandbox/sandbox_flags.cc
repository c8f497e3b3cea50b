#include "cli/sandbox/sandbox_flags.h"

#include <arpa/inet.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/command/flags.h"
#include "lib/kube/values.h"

namespace ramet::cli {
namespace {

using kube::Json;

Result<int> ParsePort(std::string_view text) { return ParseNumber(text, "a port", 1, 65535); }

// What comes before and after the first `separator`. Without one, the second is empty.
std::pair<std::string, std::string> Cut(const std::string& text, char separator) {
  const size_t at = text.find(separator);
  return {text.substr(0, at), at == std::string::npos ? "" : text.substr(at + 1)};
}

Result<Json> ParseProbe(const std::string& text) {
  const auto [kind, rest] = Cut(text, ':');
  Json probe;
  if (kind == "tcp") {
    probe["tcpSocket"]["port"] = TRY(ParsePort(rest));
  } else if (kind == "http" && !rest.starts_with("//")) {
    const auto [port, path] = Cut(rest, '/');
    probe["httpGet"]["port"] = TRY(ParsePort(port));
    probe["httpGet"]["path"] = "/" + path;
  } else if (kind == "exec") {
    probe["exec"]["command"] = TRY(SplitWords(rest));
  } else {
    return Fail('"', Printable(text), "\" is not tcp:PORT, http:PORT/PATH or exec:COMMAND");
  }
  return probe;
}

Result<Json> ParseRule(const std::string& text) {
  const auto [target, ports] = Cut(text, ':');
  if (target.empty() || ports.find_first_of(":/") != std::string::npos) {
    return Fail('"', Printable(text), "\" is not a host name or IPv4 range with optional ports, ",
                "such as example.com:443 or 192.0.2.0/24");
  }
  Json rule;
  if (in_addr address{}; inet_pton(AF_INET, target.c_str(), &address) == 1) {
    rule["cidr"] = target + "/32";
  } else {
    rule[target.find('/') == std::string::npos ? "host" : "cidr"] = target;
  }
  // A colon with nothing after it must not come to mean every port.
  for (size_t end = target.size(); end < text.size();) {
    const size_t begin = end + 1;
    end = std::min(text.find(',', begin), text.size());
    rule["ports"].push_back(TRY(ParsePort(text.substr(begin, end - begin))));
  }
  return rule;
}

// From "TARGET=SECRET/KEY".
Result<std::pair<std::string, Json>> ParseSecretUse(const char* flag, const std::string& text,
                                                    const char* form) {
  const auto [target, source] = TRY(SplitAssignment(flag, text, form));
  const auto [secret, key] = Cut(source, '/');
  // It isn't quoted, since it may be the secret's value, given by mistake.
  if (secret.empty() || key.empty()) return Fail(flag, ' ', target, ": write it as ", form);
  return std::pair(target, Json{{"name", secret}, {"key", key}});
}

Result<> AddEnvironment(const SandboxFlags& flags, Json& spec) {
  for (const std::string& text : flags.env) {
    const auto [name, value] = TRY(SplitAssignment("--env", text));
    spec["env"].push_back({{"name", name}, {"value", value}});
  }
  for (const std::string& text : flags.secret_env) {
    const auto [name, ref] = TRY(ParseSecretUse("--secret-env", text, "NAME=SECRET/KEY"));
    spec["env"].push_back({{"name", name}, {"valueFrom", {{"secretKeyRef", ref}}}});
  }
  for (const std::string& text : flags.secret_files) {
    const auto [path, ref] = TRY(ParseSecretUse("--secret-file", text, "PATH=SECRET/KEY"));
    spec["secretFiles"].push_back({{"path", path}, {"secretKeyRef", ref}});
  }
  return {};
}

Result<> AddNetwork(const SandboxFlags& flags, Json& spec) {
  const bool allows = flags.allow_internet || !flags.allow.empty();
  if (flags.no_egress && allows) return Fail("give --allow or --no-egress, not both");
  if (!flags.deny.empty() && !allows) return Fail("--deny needs --allow or --allow-internet");
  if (flags.no_egress) spec["network"]["egress"] = Json::array();
  if (flags.allow_internet) spec["network"]["egress"].push_back({{"host", "*"}});
  for (const std::string& rule : flags.allow) {
    spec["network"]["egress"].push_back(TRY(ParseRule(rule).In("--allow")));
  }
  for (const std::string& rule : flags.deny) {
    spec["network"]["deny"].push_back(TRY(ParseRule(rule).In("--deny")));
  }
  return {};
}

Result<> AddMachine(const SandboxFlags& flags, Json& spec) {
  for (const auto& [name, value] :
       {std::pair("cpu", flags.cpu), {"memory", flags.memory}, {"disk", flags.disk}}) {
    if (!value) continue;
    TRY(kube::ParseQuantity(*value).In("--", name));
    spec["resources"][name] = *value;
  }
  if (const auto& policy = flags.restart) {
    if (policy != "Never" && policy != "OnFailure" && policy != "Always") {
      return Fail("--restart: \"", Printable(*policy), "\" is not Never, OnFailure or Always");
    }
    spec["restartPolicy"] = *policy;
  }
  return {};
}

Result<> AddStartUp(const SandboxFlags& flags, Json& spec) {
  if (const auto& mode = flags.identity) {
    if (mode != "unique" && mode != "best-effort" && mode != "preserve") {
      return Fail("--identity: \"", Printable(*mode), "\" is not unique, best-effort or preserve");
    }
    spec["identity"] = *mode;
  }
  for (const std::string& hook : flags.hooks) {
    spec["hooks"].push_back(TRY(SplitWords(hook).In("--hook")));
  }
  if (flags.signal_on_fork) spec["signalOnFork"] = true;
  if (flags.ready) spec["readiness"] = TRY(ParseProbe(*flags.ready).In("--ready"));
  if (flags.ready_timeout) {
    const auto timeout = TRY(kube::ParseDuration(*flags.ready_timeout).In("--ready-timeout"));
    spec["readiness"]["timeoutSeconds"] = std::chrono::ceil<std::chrono::seconds>(timeout).count();
  }
  return {};
}

Result<> AddLifetime(const SandboxFlags& flags, Json& spec) {
  if (flags.ttl) {
    TRY(kube::ParseDuration(*flags.ttl).In("--ttl"));
    spec["ttl"] = *flags.ttl;
  }
  if (flags.idle_timeout) {
    TRY(kube::ParseDuration(*flags.idle_timeout).In("--idle-timeout"));
    spec["idleTimeout"] = *flags.idle_timeout;
  }
  const auto& retention = flags.fork_point_retention;
  if (!retention) return {};
  if (!flags.replicas) return Fail("--fork-point-retention is for a group; add --replicas");
  const bool forever = retention == "Forever" || retention == "forever";
  if (!forever) TRY(kube::ParseDuration(*retention).In("--fork-point-retention"));
  spec["forkPointRetention"] = forever ? "Forever" : *retention;
  return {};
}

}  // namespace

Result<std::vector<std::string>> SplitWords(const std::string& text) {
  const auto is_one_of = [](char c, std::string_view set) { return set.find(c) != set.npos; };
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && is_one_of(c, " \t")) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && is_one_of(c, "'\"")) {
      quote = c;
    } else if (c == '\\' && i + 1 < text.size() &&
               (quote == 0 || (quote == '"' && is_one_of(text[i + 1], "\"\\$`")))) {
      words.back() += text[++i];
    } else if (quote == 0 && is_one_of(c, "|&;<>()$`*\n")) {
      return Fail("no shell runs the command, so \"", c == '\n' ? "\\n" : Cat(c),
                  "\" would be an ordinary character; quote it, or write sh -c '...'");
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return Fail("the command has a ", quote, " that is never closed");
  if (words.empty()) return Fail("the command is empty");
  return words;
}

std::vector<Option> SandboxFlags::Options() {
  return {
      {"--replicas", "N", "Make a group of N forks, all of one instant", &replicas},
      {"--fork-point-retention", "TIME", "How long a group can be scaled up (10m), or Forever",
       &fork_point_retention},
      {"--cpu", "N", "By default the source's, or 1", &cpu},
      {"--memory", "SIZE", "By default the source's, or 512Mi", &memory},
      {"--disk", "SIZE", "By default the source's, or 4Gi", &disk},
      {"--restart", "POLICY", "Never, OnFailure or Always, for its command and its guest",
       &restart},
      {"--inherit-secrets", "", "Give the fork its source's secrets and headers", &inherit_secrets},
      {"--identity", "MODE", "unique (the default), best-effort or preserve", &identity},
      {"--hook", "COMMAND", "Run it as root before the workload goes on; repeatable", &hooks},
      {"--signal-on-fork", "", "Send SIGUSR2 to the processes that handle it", &signal_on_fork},
      {"--ready", "PROBE", "tcp:PORT, http:PORT/PATH or exec:COMMAND", &ready},
      {"--ready-timeout", "TIME", "For the hooks and the probe together (60s)", &ready_timeout},
      {"-e,--env", "NAME=VALUE", "A variable for new commands; repeatable", &env},
      {"--secret-env", "NAME=SECRET/KEY", "A variable from a Secret; repeatable", &secret_env},
      {"--secret-file", "PATH=SECRET/KEY", "A file from a Secret; repeatable", &secret_files},
      {"--allow", "HOST|CIDR[:PORT,...]", "Replaces the source's egress rules; repeatable", &allow},
      {"--allow-internet", "", "The same, for all public names and addresses", &allow_internet},
      {"--deny", "HOST|CIDR[:PORT,...]", "Leave it out of what those allow; repeatable", &deny},
      {"--no-egress", "", "Allow nothing out, whatever the source allows", &no_egress},
      {"--ttl", "TIME", "End it this long after it is Ready", &ttl},
      {"--idle-timeout", "TIME", "Suspend it when it has been idle for this long", &idle_timeout},
      {"--port", "PORT", "Give it a Service with this TCP port; repeatable", &ports},
  };
}

Result<Json> SandboxFlags::Spec() const {
  Json spec = Json::object();
  if (replicas)
    spec["replicas"] = TRY(ParseNumber(*replicas, "a number", 0, 1000).In("--replicas"));
  if (inherit_secrets) spec["secretInheritance"] = "inherit";
  TRY(AddNetwork(*this, spec));
  for (const std::string& text : ports) {
    const int port = TRY(ParsePort(text).In("--port"));
    spec["ports"].push_back({{"name", Cat("tcp-", port)}, {"port", port}});
  }
  TRY(AddMachine(*this, spec));
  TRY(AddEnvironment(*this, spec));
  TRY(AddStartUp(*this, spec));
  TRY(AddLifetime(*this, spec));
  return spec;
}

}  // namespace ramet::cli
