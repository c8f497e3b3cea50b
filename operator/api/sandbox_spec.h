// A Sandbox's spec as plain values. crds/sandboxes.yaml describes and validates every field.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operator/api/metadata.h"

namespace ramet::op {

using Argv = std::vector<std::string>;

struct SecretKey {
  std::string name;
  std::string key;
  bool operator==(const SecretKey&) const = default;
};

struct Source {
  std::string image;
  std::optional<Named> from_sandbox;
  std::optional<Named> from_branch;
  std::optional<Named> from_pool;
  std::optional<Named> from_build;
  // It is one Branch, which is chosen once.
  bool is_branch() const { return from_branch || from_build; }
  bool operator==(const Source&) const = default;
};

// What is empty is left to the source, or for an image to the default.
struct Resources {
  std::string cpu;
  std::string memory;
  std::string disk;
  bool operator==(const Resources&) const = default;
};

struct Variable {
  struct From {
    SecretKey secret;
    bool operator==(const From&) const = default;
  };
  std::string name;
  std::string value;
  std::optional<From> from;
  bool operator==(const Variable&) const = default;
};

struct SecretFile {
  std::string path;
  SecretKey secret;
  bool operator==(const SecretFile&) const = default;
};

struct Volume {
  std::string name;
  std::string mount_path;
  std::string size;
  std::string fork_policy;
  bool operator==(const Volume&) const = default;
};

struct Network {
  struct Header {
    std::string name;
    std::string prefix;
    SecretKey secret;
    bool operator==(const Header&) const = default;
  };
  struct Rule {
    std::string host;
    std::string cidr;
    std::vector<int64_t> ports;
    std::vector<Header> headers;
    bool allow_plain_http = false;
    bool operator==(const Rule&) const = default;
  };
  std::vector<Rule> egress;
  std::vector<Rule> deny;
  bool operator==(const Network&) const = default;
};

struct Port {
  struct Client {
    std::string ns;
    std::string cidr;
    bool operator==(const Client&) const = default;
  };
  std::string name;
  int64_t port = 0;
  std::vector<Client> from;
  bool operator==(const Port&) const = default;
};

// For a port of a sandbox in `ns`.
inline std::vector<Port::Client> ClientsNamedBy(const Port& port, const std::string& ns) {
  return port.from.empty() ? std::vector<Port::Client>{{.ns = ns}} : port.from;
}

struct Endpoint {
  int64_t port = 0;
  std::string path;
  bool operator==(const Endpoint&) const = default;
};

struct Readiness {
  struct Exec {
    Argv command;
    bool operator==(const Exec&) const = default;
  };
  std::optional<Exec> exec;
  std::optional<Endpoint> tcp_socket;
  std::optional<Endpoint> http_get;
  int64_t timeout_seconds = 60;
  bool operator==(const Readiness&) const = default;
};

struct RateLimits {
  std::string disk_bytes_per_second;
  std::optional<int64_t> disk_operations_per_second;
  std::string network_bytes_per_second;
  bool operator==(const RateLimits&) const = default;
};

struct CheckpointPolicy {
  std::string interval;
  std::string failover_after = "1m";
  // If empty, each checkpoint is copied to another node.
  std::string repository;
  std::vector<Named> registry_secrets;
  bool operator==(const CheckpointPolicy&) const = default;
};

struct Spec {
  Source source;
  std::optional<Resources> resources;
  Argv command;
  std::string restart_policy;
  std::vector<Named> image_pull_secrets;
  std::vector<Variable> env;
  std::vector<SecretFile> secret_files;
  std::vector<Volume> volumes;
  std::optional<Network> network;
  std::optional<Readiness> readiness;
  std::optional<RateLimits> rate_limits;
  std::optional<CheckpointPolicy> checkpoint;
  bool suspend = false;
  std::string idle_timeout;
  std::string ttl;
  std::optional<int64_t> ttl_seconds_after_finished;
  std::vector<Port> ports;
  Labels node_selector;
  std::optional<int64_t> replicas;
  std::string fork_point_retention;
  std::string secret_inheritance;
  std::string identity;
  std::vector<Argv> hooks;
  bool signal_on_fork = false;
  bool operator==(const Spec&) const = default;
};

}  // namespace ramet::op
