// A TLS server on loopback that misbehaves to order, as a real API server can't be made to.
#pragma once

#include <httplib.h>

#include <mutex>
#include <thread>
#include <vector>

#include "lib/base/file.h"
#include "lib/base/process.h"
#include "lib/kube/client.h"
#include "test/unit/results.h"

namespace ramet::kube {

// The path of "<name>.crt" or "<name>.key". The authority "ca" signs "server", which is for
// api.test and 127.0.0.1, and "middle", which signs "user". Nothing signs "stranger".
inline std::string PemPath(const std::string& file) {
  static const TemporaryDirectory kDirectory = [] {
    TemporaryDirectory directory = Must(TemporaryDirectory::Create());
    const auto make = [&](const std::string& name, const std::string& signer) {
      const std::string root = directory.path() + "/";
      Command command{{"openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj",
                       "/CN=" + name, "-addext", "subjectAltName=DNS:api.test,IP:127.0.0.1", "-out",
                       root + name + ".crt", "-keyout", root + name + ".key"}};
      if (!signer.empty()) {
        command.argv.insert(command.argv.end(),
                            {"-CA", root + signer + ".crt", "-CAkey", root + signer + ".key"});
      }
      Must(RunProgram(command, After(std::chrono::minutes(1))));
    };
    make("ca", "");
    make("server", "ca");
    make("middle", "ca");
    make("user", "middle");
    make("stranger", "");
    return directory;
  }();
  return Cat(kDirectory.path(), '/', file);
}

inline std::string Pem(const std::string& file) { return Must(ReadFile(PemPath(file))); }

// Gives the Nth request the Nth reply, and every later one the last.
class ScriptedServer {
 public:
  using Reply = std::function<void(httplib::Response&)>;

  explicit ScriptedServer(std::vector<Reply> replies, bool wants_certificate = false)
      : server_(PemPath("server.crt").c_str(), PemPath("server.key").c_str(),
                wants_certificate ? PemPath("ca.crt").c_str() : nullptr) {
    const auto handle = [this, replies](const httplib::Request& request, httplib::Response& reply) {
      std::unique_lock lock(mutex_);
      const size_t turn = std::min(requests_.size(), replies.size() - 1);
      requests_.push_back(request);
      requests_.back().set_header("Sni", request.sni());
      lock.unlock();
      replies[turn](reply);
    };
    server_.Get(".*", handle).Post(".*", handle).Put(".*", handle);
    server_.Patch(".*", handle).Delete(".*", handle);
    config.server = Cat("https://127.0.0.1:", server_.bind_to_any_port("127.0.0.1"));
    config.ca_pem = Pem("ca.crt");
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }

  ~ScriptedServer() { server_.stop(); }

  Client Connect() const { return Must(Client::Create(config, "tester")); }

  std::vector<httplib::Request> requests() {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

  Config config;

 private:
  httplib::SSLServer server_;
  std::mutex mutex_;
  std::vector<httplib::Request> requests_;
  std::jthread thread_;
};

inline ScriptedServer::Reply Answer(const std::string& body, int status = 200,
                                    const std::string& retry_after = "") {
  return [=](httplib::Response& response) {
    response.status = status;
    response.set_content(body, "application/json");
    if (!retry_after.empty()) response.set_header("Retry-After", retry_after);
  };
}

enum class Ending { kClean, kBroken, kNever };

// Sends `body` in small chunks.
inline ScriptedServer::Reply Stream(const std::string& body, Ending ending) {
  return [=](httplib::Response& response) {
    response.set_chunked_content_provider(
        "application/json", [=](size_t at, httplib::DataSink& sink) {
          if (at < body.size())
            return sink.write(&body[at], std::min<size_t>(37, body.size() - at));
          if (ending == Ending::kClean) sink.done();
          if (ending == Ending::kNever) std::this_thread::sleep_for(std::chrono::milliseconds(10));
          return ending != Ending::kBroken;
        });
  };
}

}  // namespace ramet::kube
