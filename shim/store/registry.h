// One repository of an OCI registry, and its mirrors, reached through jailed clients.
#pragma once

#include "shim/store/image_format.h"
#include "shim/store/image_tree.h"
#include "shim/store/logins.h"

namespace ramet::store {

// The Error::code of a registry that is down, slow, limiting its rate or otherwise in trouble. One
// that has refused the request has none.
inline constexpr int kRegistryTrouble = EREMOTEIO;

struct Mirror {
  // "docker.io=mirror.example/hub". The mirror may begin with https://, or http:// for plain HTTP.
  static Result<Mirror> Parse(std::string_view text);

  std::string registry;
  // A host, and perhaps a path that goes in front of each repository's.
  std::string prefix;
  bool insecure = false;
};

// What the node itself has for a full name.
struct NodeLogins {
  std::vector<Login> logins;
  // Why there may be more than these.
  std::optional<Error> trouble;
};
using NodeLoginSource = std::function<NodeLogins(const std::string& name)>;

// A pull tries each mirror and then the registry: with each login that is for that place, and last
// with none. It begins its next request where one has worked. For one thread at a time.
class Registry {
 public:
  // `auth` is as ParseLogins takes it. The node's logins are only for pulls, after those.
  static Result<Registry> Open(const ImageOptions& options, const std::string& reference,
                               const std::string& auth, NodeLoginSource node_logins = {});

  const Reference& reference() const { return reference_; }

  // The digest of the reference's manifest, by a HEAD request, which needs the same right as the
  // manifest but doesn't count towards Docker Hub's limit. If it is empty, Manifest can say why.
  std::optional<std::string> Digest() const;
  // That with `digest`, or if that is empty, the one that the tag names.
  Result<std::string> Manifest(const std::string& digest) const;

  // Copies to the image "i" of the OCI layout in `directory`, for as long as bytes keep coming.
  // Each blob stays as it is. A layer for which the layout has any file already is passed over.
  Result<> Download(const std::string& digest, const std::string& directory, TreeSize limit,
                    const std::function<void(TreeSize)>& measured = {}) const;
  // Copies the OCI layout in `directory` to the tag, as it is, and never to a mirror.
  Result<> Upload(const std::string& directory) const;

 private:
  struct Source {
    // The repository's full name there.
    std::string name;
    bool insecure = false;
    Login login;
  };

  Registry() = default;

  void AddSources(const Source& place, const std::vector<Login>& of_node,
                  std::vector<Source>& sources) const;
  std::vector<Source>& PullSources() const;
  // Moves the first with which `attempt` works to the front.
  Result<> TryEach(std::vector<Source>& sources,
                   const std::function<Result<>(const Source&)>& attempt) const;

  std::string Name(const Source& source, const std::string& digest) const;
  // `side` is what begins the command's flags for the registry: "--", "--src-" or "--dest-".
  Job Skopeo(const Source& source, const char* side, std::vector<std::string> arguments) const;
  Job Copy(const Source& source, const char* side, std::string from, std::string to) const;

  ImageOptions options_;
  Reference reference_;
  // These have no logins.
  Source origin_;
  std::vector<Source> mirrors_;
  std::vector<Login> logins_;
  NodeLoginSource node_logins_;
  // Made at the first request, since an image that the node has may need no provider.
  mutable std::vector<Source> pull_sources_;
  mutable std::optional<Error> node_trouble_;
};

}  // namespace ramet::store
