// ramet-operator: reconciles Ramet's kinds, and serves the gateway.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <nlohmann/json.hpp>

#include "lib/base/limits.h"
#include "lib/base/retry.h"
#include "lib/log/log.h"
#include "lib/rpc/tls.h"
#include "operator/certificates/issuer.h"
#include "operator/controller/controller.h"
#include "operator/gateway/gateway.h"
#include "operator/grpc/dialer.h"
#include "operator/uninstall.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartTimeout = 2min;

struct Flags {
  Options options;
  std::string kubeconfig;
  std::string tls_dir;
  std::string gateway_listen = ":8080";
  std::string gateway_tls_listen;
  std::string gateway_tls_dir;
  std::string certificate_lifetime;
  std::string drain_timeout = "8760h";
  std::string build_cache_age = "168h";
  std::string build_cache_size = "50Gi";
  std::string uninstall;
  bool e2b = false;
  // Without one, the SDKs would make up host names at their vendor.
  std::string e2b_domain = "ramet.invalid";
};

// Its threads are never joined, so it ends the process without unwinding.
[[noreturn]] void Exit(const Result<>& result) {
  if (!result) LogError(result.error());
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}

Result<std::chrono::seconds> ParseSeconds(const char* flag, const std::string& text,
                                          std::chrono::seconds least) {
  const auto span =
      std::chrono::ceil<std::chrono::seconds>(TRY(kube::ParseDuration(text).In(flag)));
  if (span < least) return Fail(flag, " must be ", kube::FormatDuration(least), " or more");
  return span;
}

// Returns once the directory has its first files.
Result<> IssueCertificates(const kube::Client& client, const Flags& flags) {
  const auto lifetime = TRY(ParseSeconds("--issue-certificates", flags.certificate_lifetime, 1min));
  const auto renew = [=] {
    return RenewCertificates(client, flags.options.lease_namespace, flags.tls_dir, lifetime)
        .In("renew certificates");
  };
  // At an install, the replicas race to make the Secrets.
  Result<> renewed;
  RetryUntil(After(kStartTimeout), {500ms}, [&] {
    renewed = renew();
    return renewed || !kube::IsConflict(renewed.error());
  });
  TRY(renewed);
  if (!flags.uninstall.empty()) return {};
  Detach([=] {
    for (;;) {
      Sleep(std::min<std::chrono::seconds>(lifetime / 20, 1min));
      if (const Result<> renewed = renew(); !renewed) LogError(renewed.error());
    }
  });
  return {};
}

// Ending at any moment is safe, but would cut the commands that the gateway relays. The kubelet
// bounds the wait for those. As PID 1 of a container it would ignore these signals by default.
void EndOnSignal(const std::atomic<Controller*>& running) {
  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&endings, number);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  Detach([endings, &running] {
    int number = 0;
    sigwait(&endings, &number);
    if (Controller* controller = running) {
      LogInfo("ending once the gateway's requests have; a second signal ends it now");
      Detach([controller] { controller->Resign(); });
      Detach([] {
        DrainHttp();
        Exit({});
      });
      sigwait(&endings, &number);
    }
    Exit(Fail("stopped by a signal"));
  });
}

std::vector<Listener> ListenersOf(const Flags& flags) {
  std::vector<Listener> listeners{{flags.gateway_listen}};
  if (!flags.gateway_tls_listen.empty()) {
    listeners.push_back({flags.gateway_tls_listen,
                         flags.gateway_tls_dir.empty() ? flags.tls_dir : flags.gateway_tls_dir});
  }
  return listeners;
}

Result<> Run(Flags flags) {
  Options& options = flags.options;
  for (const std::string& limit : options.limits) TRY(Quotas::ParseLimit(limit).In("a --max flag"));
  options.sentinels.drain_seconds =
      TRY(ParseSeconds("--drain-timeout", flags.drain_timeout, 1s)).count();
  options.build_cache = {TRY(ParseSeconds("--build-cache-age", flags.build_cache_age, 10min)),
                         TRY(kube::ParseQuantity(flags.build_cache_size).In("--build-cache-size"))};
  if (!options.husk_scheduling.empty())
    TRY(kube::ParseJson(options.husk_scheduling).In("--husk-scheduling"));
  if (options.identity.empty()) options.identity = Cat(kube::HostName(), "_", flags.gateway_listen);
  // Each of the gateway's streams takes a descriptor.
  TRY(AllowAllDescriptors());

  static std::atomic<Controller*> running;
  EndOnSignal(running);

  const kube::Config config = TRY(kube::LoadConfig(flags.kubeconfig));
  const kube::Client client = TRY(kube::Client::Create(config, "ramet-operator"));
  if (!flags.certificate_lifetime.empty()) TRY(IssueCertificates(client, flags));
  TRY(rpc::CheckTlsDirectory(flags.tls_dir));
  const Dialer dialer = GrpcDialer(flags.tls_dir);
  if (!flags.uninstall.empty())
    return Uninstall(client, options, dialer, flags.uninstall == "clean");

  Controller controller(client, options, dialer);
  if (const Result<> started = controller.Start(After(kStartTimeout)); !started) Exit(started);
  running = &controller;
  const Dependencies& deps = controller.deps();
  const ClusterView view(deps.cluster, deps.nodes, deps.tokens, deps.keys);
  e2b::Api api(client, view, flags.e2b_domain);
  if (const Result<> started = flags.e2b ? api.Start(After(kStartTimeout)) : Result<>(); !started)
    Exit(started);
  Exit(ServeGateway(view, flags.e2b ? &api : nullptr, ListenersOf(flags)));
}

int Main(int argc, char** argv) {
  Flags flags;
  Options& options = flags.options;
  CLI::App app("Reconciles Ramet's kinds, and serves the gateway.", "ramet-operator");
  app.option_defaults()->always_capture_default();
  app.add_option("--kubeconfig", flags.kubeconfig, "By default, where kubectl would look");
  app.add_option("--tls-dir", flags.tls_dir, "Has ca.crt, tls.crt and tls.key, for the husks")
      ->required();
  app.add_option(
      "--issue-certificates", flags.certificate_lifetime,
      "Fill that directory and the husks' Secret, with certificates that last this long");
  app.add_option("--lease-namespace", options.lease_namespace, "Where husks announce themselves");
  app.add_option("--gateway-listen", flags.gateway_listen, "The gateway's [HOST]:PORT");
  app.add_option("--gateway-tls-listen", flags.gateway_tls_listen, "The same, for TLS");
  app.add_option("--gateway-tls-dir", flags.gateway_tls_dir, "For that; by default --tls-dir");
  app.add_flag("--e2b", flags.e2b, "Serve E2B's control plane to those who have an API key");
  app.add_option("--e2b-domain", flags.e2b_domain, "Its subdomains lead to the gateway");
  app.add_option("--identity", options.identity, "Among replicas; by default the host and port");
  app.add_option("--max-sandboxes", options.limits[0], "In each namespace");
  app.add_option("--max-cpus", options.limits[1], "Of all of a namespace's sandboxes");
  app.add_option("--max-memory", options.limits[2], "Of all of a namespace's sandboxes");
  app.add_option("--max-egress", options.egress_limit, "What a namespace's rules may open");
  app.add_option("--build-cache-age", flags.build_cache_age, "How long an unused step is kept");
  app.add_option("--build-cache-size", flags.build_cache_size, "Of a namespace's unused steps");
  app.add_option("--sentinel-image", options.sentinels.image.name, "Has `sleep`; drains need it");
  app.add_option("--sentinel-pull-secret", options.sentinels.image.pull_secrets, "For that image");
  app.add_option("--sentinel-priority-class", options.sentinels.priority_class, "For those pods");
  app.add_option("--husk-scheduling", options.husk_scheduling,
                 "The husks' nodeSelector and tolerations as JSON, to ask an autoscaler for nodes");
  app.add_option("--drain-timeout", flags.drain_timeout, "How long a drain waits for sandboxes");
  app.add_option("--uninstall", flags.uninstall, "Stop Ramet, and clean its nodes or keep them")
      ->check(CLI::IsMember({"clean", "keep"}));
  CLI11_PARSE(app, argc, argv);
  StartLog("operator");
  Exit(Run(std::move(flags)));
}

}  // namespace
}  // namespace ramet::op

int main(int argc, char** argv) { return ramet::op::Main(argc, argv); }
