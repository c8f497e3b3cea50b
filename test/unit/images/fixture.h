// A registry on loopback, and images in it.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <regex>
#include <thread>

#include "lib/base/file.h"
#include "shim/store/images/pull_cache.h"
#include "test/unit/flat_disk.h"

namespace ramet::store {

// Serves whatever a test gives it, which a real registry would check first.
class FakeRegistry {
 public:
  FakeRegistry() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(listener_.get(), 16), 0);
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    host_ = Cat("127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      std::vector<Fd> unanswered;
      while (Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        const std::string response = Respond(client.get());
        send(client.get(), response.data(), response.size(), MSG_NOSIGNAL);
        if (response.empty()) unanswered.push_back(std::move(client));
      }
    });
  }
  ~FakeRegistry() { Stop(); }

  void Stop() { shutdown(listener_.get(), SHUT_RDWR); }

  const std::string& host() const { return host_; }

  // Serves `body` by its digest and as `name`. Returns the fields of its descriptor.
  std::string Put(const std::string& type, const std::string& body, const std::string& name = "") {
    const std::scoped_lock lock(mutex_);
    objects_[name] = objects_[DigestOf(body)] = {type, body};
    return Cat(R"("mediaType":")", type, R"(","size":)", body.size(), R"(,"digest":")",
               DigestOf(body), '"');
  }

  void RequireHeader(const std::string& header) {
    const std::scoped_lock lock(mutex_);
    required_ = header;
  }

  // As Docker Hub does, it gives a token for that header, and wants the token for the rest.
  void RequireToken(const std::string& header) {
    const std::scoped_lock lock(mutex_);
    required_ = "Bearer granted";
    required_for_token_ = header;
  }

  // Gives that status to requests whose path has `part`. With 0 it never answers them.
  void Misbehave(const std::string& part, int status) {
    const std::scoped_lock lock(mutex_);
    trouble_ = {part, status};
  }
  int troubled() const { return troubled_; }

  // Of blobs and manifests.
  uint64_t served_bytes() const { return served_bytes_; }

  // With their headers.
  std::vector<std::string> requests() {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }
  // How many match the regular expression. It then forgets all.
  long TakeCount(const char* pattern) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count_if(std::exchange(requests_, {}), [&](const std::string& request) {
      return std::regex_search(request, std::regex(pattern));
    });
  }

 private:
  std::string Respond(int client) {
    std::array<char, 8192> buffer{};
    const std::string request(buffer.data(), std::max(0L, read(client, buffer.data(), 8192)));
    const std::string path = request.substr(0, request.find(" HTTP/"));
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    const auto found = objects_.find(path.substr(path.rfind('/') + 1));
    const std::string end = "\r\nConnection: close\r\n\r\n";
    if (const auto& [part, status] = trouble_; path.find(part) != std::string::npos) {
      ++troubled_;
      return status == 0 ? "" : Cat("HTTP/1.1 ", status, " No\r\nRetry-After: 0", end);
    }
    if (path.starts_with("GET /token?")) {
      const bool known = request.find(required_for_token_) != std::string::npos &&
                         std::regex_search(path, std::regex("team(/|%2F)app(:|%3A)pull"));
      return Cat("HTTP/1.1 200 OK", end, R"({"token":")", known ? "granted" : "guest", "\"}");
    }
    if (request.find(required_) == std::string::npos) {
      const char* scheme = required_for_token_.empty() ? "Basic" : "Bearer";
      return Cat("HTTP/1.1 401 No\r\nWWW-Authenticate: ", scheme, " realm=\"http://", host_,
                 "/token\",service=\"test\"", end);
    }
    if (found == objects_.end()) return "HTTP/1.1 404 No" + end;
    const auto& [type, body] = found->second;
    const std::string sent = path.starts_with("HEAD ") ? "" : body;
    served_bytes_ += sent.size();
    return Cat("HTTP/1.1 200 OK\r\nContent-Type: ", type, "\r\nContent-Length: ", body.size(),
               "\r\nDocker-Content-Digest: ", DigestOf(body), end, sent);
  }

  Fd listener_;
  std::string host_;
  std::mutex mutex_;
  std::map<std::string, std::pair<std::string, std::string>> objects_{{"", {}}};
  std::string required_;
  std::string required_for_token_;
  std::vector<std::string> requests_;
  std::pair<std::string, int> trouble_{"no path has this", 0};
  std::atomic<int> troubled_ = 0;
  std::atomic<uint64_t> served_bytes_ = 0;
  std::jthread thread_;
};

struct Format {
  std::string index, manifest, config, layer, compressor;
};

inline const Format kOci{"application/vnd.oci.image.index.v1+json",
                         "application/vnd.oci.image.manifest.v1+json",
                         "application/vnd.oci.image.config.v1+json",
                         "application/vnd.oci.image.layer.v1.tar+gzip", "gzip"};
inline const Format kZstd{kOci.index, kOci.manifest, kOci.config,
                          "application/vnd.oci.image.layer.v1.tar+zstd", "zstd"};
inline const Format kDocker{"application/vnd.docker.distribution.manifest.list.v2+json",
                            "application/vnd.docker.distribution.manifest.v2+json",
                            "application/vnd.docker.container.image.v1+json",
                            "application/vnd.docker.image.rootfs.diff.tar.gzip", "gzip"};

class ImageTest : public testing::Test {
 protected:
  std::string Path(const std::string& name) const { return Cat(files_.path(), '/', name); }

  void Write(const std::string& name, const std::string& contents = "") const {
    Must(MakeDirectories(std::filesystem::path(Path(name)).parent_path()));
    Must(WriteFile(Path(name), contents, 0644));
  }

  // An image with a layer for each directory. Returns the fields of its descriptor.
  std::string Push(const Format& format, const std::vector<std::string>& layers,
                   const std::string& architecture = "amd64") {
    std::string descriptors;
    std::string ids;
    for (const std::string& layer : layers) {
      const std::string tar = Path(layer + ".tar");
      // Once, so that images which have the same directory have the same layer.
      if (!std::filesystem::exists(tar)) {
        Output({"tar", "--xattrs", "--numeric-owner", "-C", Path(layer), "-cf", tar, "."});
      }
      const char* comma = ids.empty() ? "" : ",";
      descriptors +=
          Cat(comma, '{', registry_.Put(format.layer, Output({format.compressor, "-c", tar})), '}');
      ids += Cat(comma, '"', DigestOf(Must(ReadFile(tar))), '"');
    }
    const std::string config =
        Cat(R"({"os":"linux","architecture":")", architecture,
            R"(","config":{"User":"app","WorkingDir":"/srv","Env":["A=b=c"],)",
            R"("Entrypoint":["run"],"Cmd":["-x","y z"]},"rootfs":{"type":"layers","diff_ids":[)",
            ids, "]}}");
    return registry_.Put(
        format.manifest,
        Cat(R"({"schemaVersion":2,"mediaType":")", format.manifest, R"(","config":{)",
            registry_.Put(format.config, config), R"(},"layers":[)", descriptors, "]}"),
        "latest");
  }

  // Each is as by a new husk.
  Result<Image> Pull(const std::string& suffix = "", const std::string& auth = "",
                     const std::string& ns = "team") const {
    return PullCache(options_).Pull(ns, reference_ + suffix, auth);
  }

  std::string PullSecret(const char* password) const {
    return Cat(R"({"credHelpers":{")", registry_.host(), R"(":"absent"},"auths":{"http://)",
               registry_.host(), R"(":{"username":"user","password":")", password, "\"}}}");
  }

  // An image of one small file. Returns the fields of its descriptor.
  std::string PushSmall(const std::string& contents = "contents") {
    Write("layer/file", contents);
    std::filesystem::remove(Path("layer.tar"));
    return Push(kOci, {"layer"});
  }

  // Returns the index's digest.
  static std::string PutIndex(FakeRegistry& registry, const std::string& descriptor) {
    const std::string index = Cat(R"({"schemaVersion":2,"manifests":[{)", descriptor, "}]}");
    registry.Put(kOci.index, index, "latest");
    return DigestOf(index);
  }

  static std::string Ask(const DiskState& disk, const std::string& request) {
    return FlatDisk(disk).Ask(request);
  }

  void TearDown() override { EXPECT_TRUE(std::filesystem::is_empty(scratch_.path())); }

  TemporaryDirectory files_ = Must(TemporaryDirectory::Create());
  TemporaryDirectory scratch_ = Must(TemporaryDirectory::Create());
  FakeRegistry registry_;
  std::string reference_ = registry_.host() + "/team/app";
  ImageOptions options_{.scratch_directory = scratch_.path(),
                        .cache_directory = Path("pulled"),
                        .unpacker = UNPACKER,
                        .resolver = RESOLVER,
                        .insecure_registries = {registry_.host()}};
};

}  // namespace ramet::store
