#include "shim/store/registry.h"

#include <algorithm>

namespace ramet::store {
namespace {

constexpr std::chrono::minutes kResolveTimeout{2};

}  // namespace

Result<Registry> Registry::Open(const ImageOptions& options, const std::string& reference,
                                const std::string& auth) {
  Reference parsed = TRY(ParseReference(reference));
  TemporaryDirectory work = TRY(TemporaryDirectory::Create(options.scratch_directory));
  TRY(WriteFile(work.path() + "/auth.json", TRY(MakeAuthFile(auth))));
  const bool insecure = std::ranges::any_of(options.insecure_registries, [&](const auto& host) {
    return parsed.repository.starts_with(host + '/');
  });
  return Registry(std::move(parsed), std::move(work), insecure);
}

std::string Registry::Name(const std::string& digest) const {
  if (!digest.empty()) return Cat("docker://", reference_.repository, '@', digest);
  return Cat("docker://", reference_.repository, reference_.tag.empty() ? "" : ":", reference_.tag);
}

Result<std::string> Registry::Manifest(const std::string& digest) const {
  std::string manifest = TRY(RunProgram(
      Skopeo({"inspect", "--raw", Cat("--", verify_tls()), Name(digest)}), After(kResolveTimeout)));
  if (!digest.empty() && DigestOf(manifest) != digest) {
    return Fail("the registry's manifest does not have the digest ", digest);
  }
  return manifest;
}

Command Registry::Copy(const std::vector<std::string>& arguments) const {
  Command command = Skopeo({"copy", "--quiet", "--remove-signatures", "--retry-times=2",
                            Cat("--src-", verify_tls()), Cat("--dest-", verify_tls())});
  command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
  return command;
}

// The environment keeps the node's own logins out, and skopeo's cache in the private directory.
Command Registry::Skopeo(const std::vector<std::string>& arguments) const {
  const std::string& work = work_.path();
  Command command{.argv = {"skopeo", "--insecure-policy", "--tmpdir", work},
                  .env = {"REGISTRY_AUTH_FILE=" + work + "/auth.json", "HOME=" + work,
                          "DOCKER_CONFIG=" + work, "XDG_CONFIG_HOME=" + work,
                          "XDG_DATA_HOME=" + work, "_CONTAINERS_ROOTLESS_UID=65534"}};
  command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace ramet::store
