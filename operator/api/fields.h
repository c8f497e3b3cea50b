// The names in JSON of the members of the kinds' structs. Only codec.cc includes this.
#pragma once

#include <concepts>

#include "operator/api/branch.h"
#include "operator/api/build.h"
#include "operator/api/pool.h"

namespace ramet::op {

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
  field("fromBuild", v.from_build);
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

void Fields(Is<BuildStep::Copy> auto& v, auto field) {
  field("upload", v.upload);
  field("source", v.source);
  field("destination", v.destination);
  field("owner", v.owner);
  field("mode", v.mode);
}

void Fields(Is<BuildStep> auto& v, auto field) {
  field("run", v.run);
  field("runAs", v.run_as);
  field("copy", v.copy);
  field("env", v.env);
  field("workdir", v.workdir);
  field("user", v.user);
  field("sudo", v.sudo);
  field("args", v.args);
  field("noCache", v.no_cache);
}

void Fields(Is<Recipe> auto& v, auto field) {
  field("source", v.source);
  field("resources", v.resources);
  field("imagePullSecrets", v.image_pull_secrets);
  field("network", v.network);
  field("nodeSelector", v.node_selector);
  field("login", v.login);
  field("steps", v.steps);
  field("command", v.command);
  field("readyCommand", v.ready_command);
  field("noCache", v.no_cache);
  field("attempt", v.attempt);
  field("stepTimeout", v.step_timeout);
  field("readyTimeout", v.ready_timeout);
}

void Fields(Is<BuildStatus::LogEntry> auto& v, auto field) {
  field("time", v.time);
  field("step", v.step);
  field("text", v.text);
}

void Fields(Is<BuildStatus::Output> auto& v, auto field) {
  field("of", v.of);
  field("bytes", v.bytes);
}

void Fields(Is<BuildStatus> auto& v, auto field) {
  CommonFields(v, field);
  field("recipe", v.recipe);
  field("step", v.step);
  field("failure", v.failure);
  field("finishTime", v.finish_time);
  field("branch", v.branch);
  field("log", v.log);
  field("logOffset", v.log_offset);
  field("output", v.output);
  field("tokenSecretName", v.token_secret_name);
}

}  // namespace ramet::op
