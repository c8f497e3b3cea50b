#include "lib/kube/config.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <sstream>

#include "lib/base/file.h"
#include "lib/http/base64.h"

namespace ramet::kube {
namespace {

namespace fs = std::filesystem;

std::string Variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// A cluster, user or context, and the file that it came from.
struct Entry {
  YAML::Node fields;
  fs::path file;

  // Paths are relative to the file.
  std::string Resolve(const std::string& path) const { return file.parent_path() / path; }
};

// All files together. The first to give a name, or the current context, wins.
struct Kubeconfig {
  std::string files;
  std::string current_context;
  std::map<std::string, std::map<std::string, Entry>> entries_by_kind;
};

// Null, and so empty, if it is absent.
YAML::Node Field(const YAML::Node& map, const std::string& key) {
  return map.IsMap() && map[key] ? map[key] : YAML::Node();
}

// Throws if the field is a list or a map.
std::string Text(const YAML::Node& map, const std::string& key) {
  const YAML::Node field = Field(map, key);
  return field.IsNull() ? "" : field.as<std::string>();
}

bool Flag(const YAML::Node& map, const std::string& key) {
  const YAML::Node field = Field(map, key);
  return !field.IsNull() && field.as<bool>();
}

std::vector<std::string> Texts(const YAML::Node& map, const std::string& key) {
  const YAML::Node field = Field(map, key);
  return field.IsNull() ? std::vector<std::string>() : field.as<std::vector<std::string>>();
}

// Turns yaml-cpp's exceptions into errors.
template <typename Read>
Result<> Reading(const fs::path& file, const Read& read) {
  try {
    return read().In(file.string());
  } catch (const YAML::BadConversion& error) {
    return Fail(file.string(), ", line ", error.mark.line + 1, ": the value has the wrong type");
  } catch (const YAML::Exception& error) {
    return Fail(file.string(), ", line ", error.mark.line + 1,
                ": not valid YAML: ", Printable(error.msg));
  }
}

Result<> Merge(const std::string& text, const fs::path& file, Kubeconfig& merged) {
  const YAML::Node root = YAML::Load(text);
  if (!root.IsMap() && !root.IsNull()) return Fail("not a kubeconfig");
  if (merged.current_context.empty()) merged.current_context = Text(root, "current-context");
  for (const std::string kind : {"cluster", "user", "context"}) {
    for (const YAML::Node& item : Field(root, kind + "s")) {
      merged.entries_by_kind[kind].try_emplace(Text(item, "name"), Entry{Field(item, kind), file});
    }
  }
  return {};
}

// `files` stays empty if there are none.
Result<Kubeconfig> ReadKubeconfig(const std::string& chosen) {
  std::vector<std::string> paths;
  std::istringstream list(Variable("KUBECONFIG"));
  for (std::string path; std::getline(list, path, ':');) paths.push_back(path);
  if (paths.empty()) paths = {Variable("HOME") + "/.kube/config"};
  if (!chosen.empty()) paths = {chosen};

  Kubeconfig merged;
  for (const std::string& path : paths) {
    Result<std::string> text = ReadFile(path);
    if (!text && text.error().code == ENOENT && chosen.empty()) continue;
    const std::string contents = TRY(std::move(text).In("read the kubeconfig"));
    std::error_code ignored;
    TRY(Reading(path, [&] { return Merge(contents, fs::absolute(path, ignored), merged); }));
    merged.files += Cat(merged.files.empty() ? "" : ", ", path);
  }
  return merged;
}

Result<Entry> Find(Kubeconfig& kubeconfig, const std::string& kind, const std::string& name) {
  const std::map<std::string, Entry>& entries = kubeconfig.entries_by_kind[kind];
  if (entries.contains(name)) return entries.at(name);
  std::string known;
  for (const auto& [other, entry] : entries) known += Cat(known.empty() ? "" : ", ", other);
  return Fail("no ", kind, " \"", name, "\" in ", kubeconfig.files, " (there is ",
              known.empty() ? "none" : known, ")");
}

// From `<key>-data`, or else from the file that `<key>` names.
Result<std::string> Pem(const Entry& entry, const std::string& key) {
  const std::string data = Text(entry.fields, key + "-data");
  if (!data.empty()) return http::DecodeBase64(data).In(key, "-data");
  const std::string path = Text(entry.fields, key);
  if (path.empty()) return std::string();
  return ReadFile(entry.Resolve(path)).In(key);
}

Result<> ReadCluster(const Entry& cluster, Config& config) {
  config.server = Text(cluster.fields, "server");
  if (config.server.empty()) return Fail("the cluster has no server");
  config.ca_pem = TRY(Pem(cluster, "certificate-authority"));
  config.tls_server_name = Text(cluster.fields, "tls-server-name");
  config.skip_tls_verify = Flag(cluster.fields, "insecure-skip-tls-verify");
  config.proxy_url = Text(cluster.fields, "proxy-url");
  if (config.skip_tls_verify && !config.ca_pem.empty()) {
    return Fail("the cluster has a certificate authority and insecure-skip-tls-verify; remove one");
  }
  return {};
}

Result<ExecPlugin> ReadExecPlugin(const Entry& user) {
  const YAML::Node exec = Field(user.fields, "exec");
  const std::string command = Text(exec, "command");
  if (command.empty()) return Fail("the user's exec has no command");
  ExecPlugin plugin{
      .argv = Texts(exec, "args"),
      .api_version = Text(exec, "apiVersion"),
      .install_hint = Text(exec, "installHint"),
      .interactive = Text(exec, "interactiveMode") != "Never",
      .wants_cluster = Flag(exec, "provideClusterInfo"),
  };
  const bool is_path = command.find('/') != std::string::npos;
  plugin.argv.insert(plugin.argv.begin(), is_path ? user.Resolve(command) : command);
  for (const YAML::Node& variable : Field(exec, "env")) {
    plugin.env.push_back(Cat(Text(variable, "name"), '=', Text(variable, "value")));
  }
  return plugin;
}

Result<> ReadUser(const Entry& user, Config& config) {
  config.certificate_pem = TRY(Pem(user, "client-certificate"));
  config.key_pem = TRY(Pem(user, "client-key"));
  config.token = Text(user.fields, "token");
  if (const std::string path = Text(user.fields, "tokenFile"); !path.empty()) {
    config.token_file = user.Resolve(path);
  }
  config.impersonate_user = Text(user.fields, "as");
  config.impersonate_uid = Text(user.fields, "as-uid");
  config.impersonate_groups = Texts(user.fields, "as-groups");
  if (!Field(user.fields, "exec").IsNull()) config.exec = TRY(ReadExecPlugin(user));
  for (const char* key : {"auth-provider", "password", "as-user-extra"}) {
    if (Field(user.fields, key).IsNull()) continue;
    return Fail("the user's ", key, " is not supported; use a token, a certificate or exec");
  }
  return {};
}

}  // namespace

Result<Config> LoadConfig(const std::string& kubeconfig, const std::string& context) {
  Kubeconfig merged = TRY(ReadKubeconfig(kubeconfig));
  if (merged.files.empty()) {
    if (context.empty() && !Variable("KUBERNETES_SERVICE_HOST").empty()) return InClusterConfig();
    const std::string list = Variable("KUBECONFIG");
    return Fail("found no kubeconfig at ", list.empty() ? "~/.kube/config" : list,
                "; set KUBECONFIG or pass --kubeconfig");
  }
  const std::string name = context.empty() ? merged.current_context : context;
  if (name.empty()) {
    return Fail("no current-context in ", merged.files,
                "; choose one with `kubectl config use-context`");
  }

  Config config;
  std::string cluster_name;
  std::string user_name;
  const Entry chosen = TRY(Find(merged, "context", name));
  TRY(Reading(chosen.file, [&]() -> Result<> {
    cluster_name = Text(chosen.fields, "cluster");
    user_name = Text(chosen.fields, "user");
    if (std::string ns = Text(chosen.fields, "namespace"); !ns.empty()) config.ns = std::move(ns);
    return {};
  }));
  const Entry cluster = TRY(Find(merged, "cluster", cluster_name));
  TRY(Reading(cluster.file, [&] { return ReadCluster(cluster, config); }));
  if (user_name.empty()) return config;
  const Entry user = TRY(Find(merged, "user", user_name));
  TRY(Reading(user.file, [&] { return ReadUser(user, config); }));
  return config;
}

Result<Config> InClusterConfig(const std::string& directory) {
  const std::string host = Variable("KUBERNETES_SERVICE_HOST");
  const std::string port = Variable("KUBERNETES_SERVICE_PORT");
  if (host.empty() || port.empty()) {
    return Fail("not in a pod, since KUBERNETES_SERVICE_HOST or _PORT is unset; pass --kubeconfig");
  }
  Config config;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  config.server = Cat("https://", is_ipv6 ? Cat('[', host, ']') : host, ':', port);
  config.ca_pem = TRY(ReadFile(directory + "/ca.crt").In("the pod's service account"));
  config.ns = TRY(ReadFile(directory + "/namespace").In("the pod's service account"));
  config.token_file = directory + "/token";
  return config;
}

}  // namespace ramet::kube
