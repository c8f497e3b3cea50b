#include "cli/client/sandbox.h"

#include <nlohmann/json.hpp>

#include "lib/base/random.h"

namespace ramet::cli {

using kube::At;
using kube::Json;
using kube::StringAt;

bool NaturalOrder::operator()(const std::string& a, const std::string& b) const {
  // Each run of digits gets its length in front.
  const auto key = [](std::string_view rest) {
    std::string made;
    while (!rest.empty()) {
      const size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
      if (digits > 0) made += {'0', static_cast<char>(digits)};
      made += rest.substr(0, std::max<size_t>(digits, 1));
      rest.remove_prefix(std::max<size_t>(digits, 1));
    }
    return made;
  };
  return key(a) < key(b);
}

std::string SandboxName(const std::string& argument) {
  for (const std::string_view kind : {"sandbox/", "sandboxes/", "sbx/", "sandbox.ramet.dev/"}) {
    if (argument.starts_with(kind)) return argument.substr(kind.size());
  }
  return argument;
}

Result<std::string> GenerateName(const std::string& source) {
  if (source.empty()) return Fail("the source's name is empty");
  std::string stem = source.substr(0, 50);
  stem.erase(stem.find_last_not_of(".-") + 1);
  return Cat(stem, '-', Hex(TRY(RandomBytes(3))));
}

Result<Json> GetSandbox(const Cluster& cluster, const std::string& name) {
  Result<Json> found = cluster.client.Get({kSandboxes, cluster.ns, name});
  if (!found && kube::IsNotFound(found.error())) {
    // A 404 names the resource only if the server has the CRD.
    if (!found.error().message.starts_with("sandboxes.ramet.dev")) {
      return Fail("this cluster has no Sandbox kind; install Ramet, or choose another --context");
    }
    return Fail("there is no sandbox \"", Printable(name), "\" in namespace ", cluster.ns,
                "; `kubectl get sandboxes -A` lists them all");
  }
  return found;
}

Result<Json> GetLiveSandbox(const Cluster& cluster, const std::string& name) {
  Json sandbox = TRY(GetSandbox(cluster, name));
  TRY(CheckLive(cluster, sandbox));
  return sandbox;
}

Result<Json> GetSandboxWithDisk(const Cluster& cluster, const std::string& name) {
  Json sandbox = TRY(GetSandbox(cluster, name));
  if (!kube::BoolAt(sandbox, {"status", "keepsDisk"})) TRY(CheckLive(cluster, sandbox));
  return sandbox;
}

Result<> CheckLive(const Cluster& cluster, const Json& sandbox) {
  const std::string name = StringAt(sandbox, {"metadata", "name"});
  if (!At(sandbox, {"spec", "replicas"}).is_null()) {
    return Fail(name, " is a group, and has no VM of its own; name one of its children, which ",
                "`kubectl get sandboxes -n ", cluster.ns, " -l ramet.dev/group=", name, "` lists");
  }
  if (!At(sandbox, {"metadata", "deletionTimestamp"}).is_null()) {
    return Fail("sandbox ", name, " is being deleted");
  }
  if (HasEnded(sandbox)) return Fail("sandbox ", name, " has ended: ", DescribeState(sandbox));
  return {};
}

Result<std::vector<Json>> ListSandboxes(const Cluster& cluster, const std::string& labels) {
  std::vector<Json> found;
  TRY(cluster.client.List({kSandboxes, cluster.ns, labels}, [&](const Json& sandbox) {
    if (At(sandbox, {"spec", "replicas"}).is_null()) found.push_back(sandbox);
  }));
  std::ranges::sort(found, NaturalOrder(), [](const Json& sandbox) {
    return StringAt(sandbox, {"metadata", "name"});
  });
  return found;
}

const Json& ConditionOf(const Json& sandbox, std::string_view type) {
  static const Json kNone;
  for (const Json& condition : At(sandbox, {"status", "conditions"})) {
    if (StringAt(condition, {"type"}) == type) return condition;
  }
  return kNone;
}

std::string DescribeState(const Json& sandbox) {
  const Json& ready = ConditionOf(sandbox, "Ready");
  if (ready.is_null()) return "Pending: ramet-operator has not acted on it yet";
  return DescribeCause(ready);
}

std::string DescribeCause(const Json& cause) {
  // A message can quote a guest's output, which mustn't drive the terminal.
  return Printable(Cat(StringAt(cause, {"reason"}), ": ", StringAt(cause, {"message"})), 4096);
}

bool HasEnded(const Json& sandbox) {
  const std::string phase = StringAt(sandbox, {"status", "phase"});
  return phase == "Terminated" || phase == "Failed";
}

std::string KubectlHint(const std::string& verb, const Cluster& cluster, const std::string& name) {
  return Cat("`kubectl ", verb, " sandbox/", name, " -n ", cluster.ns, '`');
}

}  // namespace ramet::cli
