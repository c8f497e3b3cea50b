// The kinds to and from JSON.

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "lib/base/sha256.h"
#include "operator/api/branch.h"
#include "operator/api/pool.h"

namespace ramet::op {
namespace {

using kube::Json;

constexpr std::array<std::string_view, 6> kPhases{"Pending",   "Starting",   "Running",
                                                  "Suspended", "Terminated", "Failed"};

// Each Fields names a struct's members once, for both reading and writing.
template <typename T, typename Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

void Fields(Is<Named> auto& v, auto field) { field("name", v.name); }
void Fields(Is<Variable::From> auto& v, auto field) { field("secretKeyRef", v.secret); }
void Fields(Is<Readiness::Exec> auto& v, auto field) { field("command", v.command); }

void Fields(Is<SecretKey> auto& v, auto field) {
  field("name", v.name);
  field("key", v.key);
}

void Fields(Is<Source> auto& v, auto field) {
  field("image", v.image);
  field("fromSandbox", v.from_sandbox);
  field("fromBranch", v.from_branch);
  field("fromPool", v.from_pool);
}

void Fields(Is<Port::Client> auto& v, auto field) {
  field("namespace", v.ns);
  field("cidr", v.cidr);
}

void Fields(Is<Port> auto& v, auto field) {
  field("name", v.name);
  field("port", v.port);
  field("from", v.from);
}

void Fields(Is<Resources> auto& v, auto field) {
  field("cpu", v.cpu);
  field("memory", v.memory);
  field("disk", v.disk);
}

void Fields(Is<Variable> auto& v, auto field) {
  field("name", v.name);
  field("value", v.value);
  field("valueFrom", v.from);
}

void Fields(Is<SecretFile> auto& v, auto field) {
  field("path", v.path);
  field("secretKeyRef", v.secret);
}

void Fields(Is<Volume> auto& v, auto field) {
  field("name", v.name);
  field("mountPath", v.mount_path);
  field("size", v.size);
  field("forkPolicy", v.fork_policy);
}

void Fields(Is<Network::Header> auto& v, auto field) {
  field("name", v.name);
  field("prefix", v.prefix);
  field("secretKeyRef", v.secret);
}

void Fields(Is<Network::Rule> auto& v, auto field) {
  field("host", v.host);
  field("cidr", v.cidr);
  field("ports", v.ports);
  field("headers", v.headers);
  field("allowPlainHTTP", v.allow_plain_http);
}

void Fields(Is<Network> auto& v, auto field) {
  field("egress", v.egress);
  field("deny", v.deny);
}

void Fields(Is<Endpoint> auto& v, auto field) {
  field("port", v.port);
  field("path", v.path);
}

void Fields(Is<Readiness> auto& v, auto field) {
  field("exec", v.exec);
  field("tcpSocket", v.tcp_socket);
  field("httpGet", v.http_get);
  field("timeoutSeconds", v.timeout_seconds);
}

void Fields(Is<RateLimits> auto& v, auto field) {
  field("diskBytesPerSecond", v.disk_bytes_per_second);
  field("diskOperationsPerSecond", v.disk_operations_per_second);
  field("networkBytesPerSecond", v.network_bytes_per_second);
}

void Fields(Is<CheckpointPolicy> auto& v, auto field) {
  field("interval", v.interval);
  field("failoverAfter", v.failover_after);
  field("repository", v.repository);
  field("registrySecrets", v.registry_secrets);
}

void Fields(Is<Spec> auto& v, auto field) {
  field("source", v.source);
  field("resources", v.resources);
  field("command", v.command);
  field("restartPolicy", v.restart_policy);
  field("imagePullSecrets", v.image_pull_secrets);
  field("env", v.env);
  field("secretFiles", v.secret_files);
  field("volumes", v.volumes);
  field("network", v.network);
  field("readiness", v.readiness);
  field("rateLimits", v.rate_limits);
  field("checkpoint", v.checkpoint);
  field("suspend", v.suspend);
  field("idleTimeout", v.idle_timeout);
  field("ttl", v.ttl);
  field("ttlSecondsAfterFinished", v.ttl_seconds_after_finished);
  field("ports", v.ports);
  field("nodeSelector", v.node_selector);
  field("replicas", v.replicas);
  field("forkPointRetention", v.fork_point_retention);
  field("secretInheritance", v.secret_inheritance);
  field("identity", v.identity);
  field("hooks", v.hooks);
  field("signalOnFork", v.signal_on_fork);
}

void Fields(Is<Condition> auto& v, auto field) {
  field("type", v.type);
  field("status", v.status);
  field("reason", v.reason);
  field("message", v.message);
  field("lastTransitionTime", v.last_transition_time);
  field("observedGeneration", v.observed_generation);
}

void Fields(Is<Waiting> auto& v, auto field) {
  field("reason", v.reason);
  field("until", v.until);
}

void Fields(Is<ForkPoint> auto& v, auto field) {
  field("id", v.id);
  field("branchUID", v.branch_uid);
  field("time", v.time);
  field("pause", v.pause);
  field("copiedInPause", v.copied_in_pause);
  field("holdsSecrets", v.holds_secrets);
  field("released", v.released);
}

void Fields(Is<Identity::Failure> auto& v, auto field) {
  field("step", v.step);
  field("message", v.message);
}

void Fields(Is<Identity> auto& v, auto field) {
  field("applied", v.applied);
  field("failed", v.failed);
}

void Fields(Is<Timings> auto& v, auto field) {
  field("capture", v.capture);
  field("template", v.make_template);
  field("restore", v.restore);
  field("identity", v.identity);
  field("hooks", v.hooks);
  field("readiness", v.readiness);
  field("total", v.total);
}

void Fields(Is<Cause> auto& v, auto field) {
  field("reason", v.reason);
  field("message", v.message);
}

void Fields(Is<ScaleUp> auto& v, auto field) {
  field("firstIndex", v.first_index);
  field("previousReplicas", v.previous_replicas);
  field("uids", v.uids);
  field("failure", v.failure);
}

void Fields(Is<Rollback> auto& v, auto field) {
  field("request", v.request);
  field("time", v.time);
  field("failure", v.failure);
}

void Fields(Is<Reboot> auto& v, auto field) {
  field("count", v.count);
  field("time", v.time);
  field("cause", v.cause);
  field("request", v.request);
  field("failure", v.failure);
}

void Fields(Is<Incident> auto& v, auto field) {
  field("reason", v.reason);
  field("message", v.message);
  field("time", v.time);
}

void Fields(Is<CheckpointStatus> auto& v, auto field) {
  field("branch", v.branch);
  field("branchUID", v.branch_uid);
  field("time", v.time);
  field("savedTime", v.saved_time);
  field("next", v.next);
}

void Fields(Is<Failover> auto& v, auto field) {
  field("count", v.count);
  field("checkpointTime", v.checkpoint_time);
  field("fromNode", v.from_node);
  field("time", v.time);
}

void CommonFields(auto& v, auto field) {
  field("observedGeneration", v.observed_generation);
  field("conditions", v.conditions);
  field("waiting", v.waiting);
}

void Fields(Is<Status> auto& v, auto field) {
  CommonFields(v, field);
  field("phase", v.phase);
  field("branch", v.branch);
  field("nodeName", v.node_name);
  field("address", v.address);
  field("imageDigest", v.image_digest);
  field("readyTime", v.ready_time);
  field("finishTime", v.finish_time);
  field("nodeSelector", v.node_selector);
  field("tokenSecretName", v.token_secret_name);
  field("holdsSecrets", v.holds_secrets);
  field("credentialsVersion", v.credentials_version);
  field("exitCode", v.exit_code);
  field("restartCount", v.restart_count);
  field("reboot", v.reboot);
  field("keepsDisk", v.keeps_disk);
  field("resources", v.resources);
  field("incidents", v.incidents);
  field("forkSnapshotTaken", v.fork_snapshot_taken);
  field("forkPoint", v.fork_point);
  field("identity", v.identity);
  field("timings", v.timings);
  field("replicas", v.replicas);
  field("readyReplicas", v.ready_replicas);
  field("selector", v.selector);
  field("observedReplicas", v.observed_replicas);
  field("nextIndex", v.next_index);
  field("scaleUp", v.scale_up);
  field("rollback", v.rollback);
  field("checkpoint", v.checkpoint);
  field("failover", v.failover);
}

void Fields(Is<Upload> auto& v, auto field) {
  field("digest", v.digest);
  field("size", v.size);
}

void Fields(Is<BranchSpec::Source> auto& v, auto field) {
  field("fromSandbox", v.from_sandbox);
  field("artifact", v.artifact);
  field("upload", v.upload);
}

void Fields(Is<BranchSpec> auto& v, auto field) {
  field("source", v.source);
  field("secretInheritance", v.secret_inheritance);
  field("publish", v.publish);
  field("registrySecrets", v.registry_secrets);
}

void Fields(Is<BranchStatus> auto& v, auto field) {
  CommonFields(v, field);
  field("failed", v.failed);
  field("digest", v.digest);
  field("nodes", v.nodes);
  field("parentBranch", v.parent_branch);
  field("sourceUID", v.source_uid);
  field("time", v.time);
  field("pause", v.pause);
  field("resources", v.resources);
  field("sizeBytes", v.size_bytes);
  field("addedBytes", v.added_bytes);
  field("holdsSecrets", v.holds_secrets);
  field("imageDigest", v.image_digest);
  field("guestKernel", v.guest_kernel);
  field("published", v.published);
  field("tokenSecretName", v.token_secret_name);
}

void Fields(Is<PoolStatus> auto& v, auto field) {
  CommonFields(v, field);
  field("replicas", v.replicas);
  field("readyReplicas", v.ready_replicas);
  field("branch", v.branch);
  field("templateDigest", v.template_digest);
  field("nodes", v.nodes);
  field("selector", v.selector);
}

// What is absent keeps its default.
template <typename T>
void Read(const Json& json, T& value) {
  if (json.is_null()) return;
  if constexpr (std::same_as<T, std::string>) {
    // A quantity can be a number.
    value = json.is_string() ? kube::StringAt(json, {}) : kube::Serialize(json);
  } else if constexpr (std::same_as<T, int64_t>) {
    value = kube::IntegerAt(json, {});
  } else if constexpr (std::same_as<T, bool>) {
    value = kube::BoolAt(json, {});
  } else if constexpr (std::same_as<T, Phase>) {
    const auto* found = std::ranges::find(kPhases, kube::StringAt(json, {}));
    if (found != kPhases.end()) value = static_cast<Phase>(found - kPhases.begin());
  } else if constexpr (std::same_as<T, Labels>) {
    for (const auto& [key, item] : json.items()) Read(item, value[key]);
  } else if constexpr (requires { value.has_value(); }) {
    Read(json, value.emplace());
  } else if constexpr (std::ranges::range<T>) {
    for (const Json& item : json) Read(item, value.emplace_back());
  } else {
    Fields(value, [&](const char* name, auto& member) { Read(kube::At(json, {name}), member); });
  }
}

// Members that are unset, empty or false are left out.
template <typename T>
Json Write(const T& value) {
  if constexpr (std::same_as<T, std::string> || std::same_as<T, Labels> || std::integral<T>) {
    return value;
  } else if constexpr (std::same_as<T, Phase>) {
    return kPhases.at(static_cast<size_t>(value));
  } else if constexpr (requires { value.has_value(); }) {
    return Write(*value);
  } else if constexpr (std::ranges::range<T>) {
    Json items = Json::array();
    for (const auto& item : value) items.push_back(Write(item));
    return items;
  } else {
    Json object = Json::object();
    Fields(value, [&]<typename Member>(const char* name, const Member& member) {
      constexpr bool kAlways = std::same_as<Member, int64_t> || std::same_as<Member, Phase>;
      if (kAlways || member != Member{}) object[name] = Write(member);
    });
    return object;
  }
}

}  // namespace

Sandbox::Sandbox(const Json& json) : Object(json) {
  Read(kube::At(json, {"spec"}), spec);
  Read(kube::At(json, {"status"}), status);
  if (const std::string_view label = Label(kIndexLabel); !label.empty()) {
    std::from_chars(label.begin(), label.end(), index.emplace(-1));
  }
  rollback = kube::StringAt(json, {"metadata", "annotations", kRollbackAnnotation});
  // No more than the status can hold.
  restart = kube::StringAt(json, {"metadata", "annotations", kRestartAnnotation}).substr(0, 256);
  const std::string network =
      kube::StringAt(json, {"metadata", "annotations", kGroupNetworkAnnotation});
  if (network.empty()) return;
  if (const auto parsed = kube::ParseJson(network)) Read(*parsed, group_network);
}

Branch::Branch(const Json& json) : Object(json) {
  Read(kube::At(json, {"spec"}), spec);
  Read(kube::At(json, {"status"}), status);
}

Pool::Pool(const Json& json) : Object(json) {
  const Json& given = kube::At(json, {"spec", "template"});
  Read(kube::At(json, {"spec", "replicas"}), replicas);
  Read(given, builder);
  Read(kube::At(given, {"image"}), builder.source.image);
  Read(kube::At(given, {"init"}), builder.hooks);
  Read(kube::At(json, {"status"}), status);
}

Json Encode(const PoolStatus& status) { return Write(status); }
Json Encode(const BranchSpec& spec) { return Write(spec); }
Json Encode(const BranchStatus& status) { return Write(status); }
Json Encode(const Spec& spec) { return Write(spec); }
Json Encode(const Status& status) { return Write(status); }
// With both lists even if they are empty, so that as a merge patch it replaces the old rules.
Json Encode(const Network& network) {
  return {{"egress", Write(network.egress)},
          {"deny", network.deny.empty() ? Json() : Write(network.deny)}};
}

std::string TemplateName(const Pool& pool) {
  return Cat(pool.name, "-template-", Sha256(kube::Serialize(Encode(pool.builder))).substr(0, 8));
}

Json OwnerReference(const kube::Object& owner, const char* kind) {
  return {{"apiVersion", kSandboxes.api_version},
          {"kind", kind},
          {"name", owner.name},
          {"uid", owner.uid},
          {"controller", true},
          {"blockOwnerDeletion", true}};
}

}  // namespace ramet::op
