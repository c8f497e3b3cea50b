// ramet-operator: reconciles Sandboxes and Branches, and serves the gateway.

#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "lib/base/file.h"
#include "operator/controller.h"
#include "operator/gateway/gateway.h"
#include "operator/log.h"

namespace ramet::op {
namespace {

struct Options {
  std::string kubeconfig;
  std::string tls_dir;
  std::string lease_namespace = "ramet-system";
  std::string gateway_listen = "0.0.0.0:8080";
};

// Its threads are never joined, so it ends the process without unwinding.
[[noreturn]] void Die(const Error& error) {
  LogWarning(error.message);
  _exit(1);
}

Result<> Run(const Options& options) {
  TlsFiles tls;
  tls.ca = TRY(ReadFile(options.tls_dir + "/ca.crt"));
  tls.certificate = TRY(ReadFile(options.tls_dir + "/tls.crt"));
  tls.key = TRY(ReadFile(options.tls_dir + "/tls.key"));
  const kube::Config config = TRY(kube::LoadConfig(options.kubeconfig));
  const kube::Client client = TRY(kube::Client::Create(config, "ramet-operator"));

  // Each of the gateway's streams takes a descriptor.
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) < 0) return Errno("read the limit on descriptors");
  files.rlim_cur = files.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &files) < 0) return Errno("raise the limit on descriptors");

  Controller controller(client, options.lease_namespace, std::move(tls));
  if (const auto started = controller.Start(After(std::chrono::minutes(2))); !started) {
    Die(started.error());
  }
  Die(ServeGateway(controller.world(), options.gateway_listen));
}

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Reconciles Sandboxes and Branches, and serves the gateway.", "ramet-operator");
  app.option_defaults()->always_capture_default();
  app.add_option("--kubeconfig", options.kubeconfig, "By default, where kubectl would look");
  app.add_option("--tls-dir", options.tls_dir, "Has ca.crt, tls.crt and tls.key, for the husks")
      ->required();
  app.add_option("--lease-namespace", options.lease_namespace, "Where husks announce themselves");
  app.add_option("--gateway-listen", options.gateway_listen, "The gateway's HOST:PORT");
  CLI11_PARSE(app, argc, argv);

  // Ending at any moment is safe. As PID 1 of a container it would ignore these without a handler.
  for (const int number : {SIGTERM, SIGINT}) {
    static_cast<void>(std::signal(number, [](int) { _exit(0); }));
  }
  Die(Run(options).error());
}

}  // namespace
}  // namespace ramet::op

int main(int argc, char** argv) { return ramet::op::Main(argc, argv); }
