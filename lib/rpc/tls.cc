#include "lib/rpc/tls.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <map>
#include <mutex>

#include "lib/base/file.h"

namespace ramet::rpc {
namespace {

namespace tls = grpc::experimental;

constexpr unsigned kRereadSeconds = 5;

// Each has a thread, so all connections share one.
std::shared_ptr<tls::CertificateProviderInterface> ProviderOf(const std::string& directory) {
  static std::mutex mutex;
  static auto& providers =
      *new std::map<std::string, std::shared_ptr<tls::CertificateProviderInterface>>;
  const std::scoped_lock lock(mutex);
  auto& provider = providers[directory];
  if (!provider) {
    provider = std::make_shared<tls::FileWatcherCertificateProvider>(
        directory + "/tls.key", directory + "/tls.crt", directory + "/ca.crt", kRereadSeconds);
  }
  return provider;
}

}  // namespace

Result<> CheckTlsDirectory(const std::string& directory) {
  for (const char* name : {"/ca.crt", "/tls.crt", "/tls.key"}) {
    if (TRY(ReadFile(directory + name)).find("-----BEGIN ") == std::string::npos) {
      return Fail(directory, name, " is not in PEM");
    }
  }
  return {};
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const std::string& directory) {
  tls::TlsServerCredentialsOptions options(ProviderOf(directory));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return tls::TlsServerCredentials(options);
}

std::shared_ptr<grpc::Channel> DialHusk(const std::string& address, const std::string& directory) {
  tls::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(ProviderOf(directory));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  options.set_certificate_verifier(std::make_shared<tls::HostNameCertificateVerifier>());

  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(kHuskName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A node that loses power closes no connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // The first update of a Watch lists the whole node.
  arguments.SetMaxReceiveMessageSize(64 << 20);
  return grpc::CreateCustomChannel(address, tls::TlsCredentials(options), arguments);
}

}  // namespace ramet::rpc
