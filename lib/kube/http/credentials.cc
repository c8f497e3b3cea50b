#include "lib/kube/http/credentials.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "lib/base/file.h"
#include "lib/base/process.h"
#include "lib/http/base64.h"
#include "lib/kube/json.h"

namespace ramet::kube {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxPluginOutputBytes = size_t{1} << 20;
// Enough for a person to log in with a browser.
constexpr auto kPluginTimeout = 5min;

struct Grant {
  Credentials credentials;
  Time expiry = Time::max();
};

// Without the byte order mark and the white space that editors put around it.
Result<std::string> CleanToken(std::string token) {
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (std::ranges::any_of(token, [](char c) { return c < ' ' || c > '~'; })) {
    return Fail("the token is not one line of ASCII");
  }
  return token;
}

std::string ExecInfo(const Config& config, const ExecPlugin& plugin, bool interactive) {
  Json info;
  info["apiVersion"] = plugin.api_version;
  info["kind"] = "ExecCredential";
  info["spec"]["interactive"] = interactive;
  if (plugin.wants_cluster) {
    Json& cluster = info["spec"]["cluster"];
    cluster["server"] = config.server;
    cluster["tls-server-name"] = config.tls_server_name;
    cluster["insecure-skip-tls-verify"] = config.skip_tls_verify;
    cluster["certificate-authority-data"] = http::EncodeBase64(config.ca_pem);
    cluster["proxy-url"] = config.proxy_url;
  }
  return Serialize(info);
}

// Until the plugin ends, and not the pipe, which a browser that it has started may hold.
Result<std::string> ReadUntilExit(const Fd& pipe, const Process& process) {
  const Deadline deadline = After(kPluginTimeout);
  std::string text;
  for (;;) {
    std::array<pollfd, 2> fds{{{pipe.get(), POLLIN, 0}, {process.fd(), POLLIN, 0}}};
    if (!Poll(fds, deadline)) return Fail("it did not finish in ", FormatDuration(kPluginTimeout));
    if (!Poll(pipe.get(), POLLIN, Clock::now())) return text;
    std::array<char, 4096> buffer;
    const ssize_t count = read(pipe.get(), buffer.data(), buffer.size());
    if (count < 0) return Errno("read its output");
    text.append(buffer.data(), count);
    if (text.size() > kMaxPluginOutputBytes) return Fail("its output is over 1 MiB");
  }
}

// It keeps our standard error, where it may ask the user to log in.
Result<std::string> PluginOutput(const Config& config, const ExecPlugin& plugin) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) < 0) return Errno("make a pipe");
  const Fd input(ends[0]), output(ends[1]);
  const bool interactive = plugin.interactive && isatty(STDIN_FILENO) == 1;
  Command command{plugin.argv, plugin.env, {interactive ? 0 : -1, output.get(), STDERR_FILENO}};
  command.env.push_back("KUBERNETES_EXEC_INFO=" + ExecInfo(config, plugin, interactive));
  const Result<Process> process = Process::Spawn(command);
  if (!process) {
    const std::string hint = plugin.install_hint.empty() ? "" : "\n" + plugin.install_hint;
    return Fail(process.error().message, hint);
  }
  Result<std::string> text = ReadUntilExit(input, *process);
  if (!text) process->Kill();
  const Result<int> code = process->Wait(After(10s));
  if (text && TRY(code) != 0) return Fail("it exited with ", *code);
  return text;
}

Result<Grant> RunPlugin(const Config& config, const ExecPlugin& plugin) {
  const Json reply = TRY(ParseJson(TRY(PluginOutput(config, plugin))).In("its output"));
  const Json& status = At(reply, {"status"});
  Grant grant{{
      .token = TRY(CleanToken(StringAt(status, {"token"}))),
      .certificate_pem = StringAt(status, {"clientCertificateData"}),
      .key_pem = StringAt(status, {"clientKeyData"}),
  }};
  if (grant.credentials == Credentials()) return Fail("it gave no token and no certificate");
  if (const std::string expiry = StringAt(status, {"expirationTimestamp"}); !expiry.empty()) {
    grant.expiry = TRY(ParseTime(expiry).In("expirationTimestamp"));
  }
  return grant;
}

Result<Grant> Obtain(const Config& config) {
  Grant grant{{TRY(CleanToken(config.token)), config.certificate_pem, config.key_pem}};
  if (!config.token_file.empty()) {
    const std::string text = TRY(ReadFile(config.token_file).In("read the token"));
    grant.credentials.token = TRY(CleanToken(text).In(config.token_file));
    if (grant.credentials.token.empty()) return Fail(config.token_file, " has no token in it");
    grant.expiry = Time::clock::now() + 1min;
  }
  // As in kubectl, the plugin is for a user who has nothing else.
  if (!config.exec || grant.credentials != Credentials()) return grant;
  return RunPlugin(config, *config.exec).In("credential plugin ", config.exec->argv.at(0));
}

}  // namespace

Result<std::shared_ptr<const Credentials>> CredentialSource::Current() {
  const std::lock_guard lock(mutex_);
  if (current_ && Time::clock::now() < expiry_) return current_;
  Result<Grant> grant = Obtain(config_);
  // A token file can be missing for a moment while it is replaced.
  if (!grant && current_ && !config_.token_file.empty()) return current_;
  if (!grant) return grant.error();
  expiry_ = grant->expiry;
  current_ = std::make_shared<const Credentials>(std::move(grant->credentials));
  return current_;
}

void CredentialSource::Expire(const std::shared_ptr<const Credentials>& refused) {
  const std::lock_guard lock(mutex_);
  if (current_ == refused) expiry_ = Time::min();
}

}  // namespace ramet::kube
