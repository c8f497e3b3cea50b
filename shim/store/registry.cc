#include "shim/store/registry.h"

#include <algorithm>
#include <array>

namespace ramet::store {
namespace {

// How many times its patience a download can stand still.
constexpr int kDownloadPatience = 3;
constexpr std::chrono::minutes kUploadTimeout{30};

// skopeo's words for what only the user can mend. No reference has a space, so none matches.
constexpr std::array kRefusals = {" unknown: ",
                                  ": manifest unknown",
                                  " denied: ",
                                  " is denied",
                                  " unauthorized: ",
                                  "authentication required",
                                  "invalid username/password",
                                  " invalid: ",
                                  "invalid reference format",
                                  "unsupported ",
                                  "exceeded maximum allowed size",
                                  "HTTP response to HTTPS client"};

bool IsRefusal(const std::string& said) {
  const auto has = [&](const std::string& text) { return said.find(text) != std::string::npos; };
  const auto has_status = [&](int code) {
    return has(Cat("StatusCode: ", code)) || has(Cat("HTTP ", code)) || has(Cat("registry ", code));
  };
  if (has("toomanyrequests: ") || has_status(429) || has("unexpected HTTP status")) return false;
  return std::ranges::any_of(kRefusals, has) ||
         std::ranges::any_of(std::array{400, 401, 403, 404}, has_status);
}

template <typename T>
Result<T> BlameRegistry(Result<T> result) {
  if (result) return result;
  Error error = result.error();
  if (error.code == ETIMEDOUT)
    return Error{"the registry did not answer in time", kRegistryTrouble};
  if (error.code != kProgramFailed) return error;
  error.code = IsRefusal(error.message) ? 0 : kRegistryTrouble;
  // Without its log's time, each attempt says the same.
  constexpr std::string_view kLevel = "level=fatal msg=";
  if (const size_t at = error.message.find(kLevel); at != std::string::npos) {
    error.message = "skopeo failed: " + error.message.substr(at + kLevel.size());
  }
  return error;
}

}  // namespace

Result<Registry> Registry::Open(const ImageOptions& options, const std::string& reference,
                                const std::string& auth) {
  Reference parsed = TRY(ParseReference(reference));
  std::string credentials = TRY(MakeAuthFile(auth));
  return Registry(options, std::move(parsed), std::move(credentials));
}

Result<std::string> Registry::Manifest(const std::string& digest) const {
  Job job = Skopeo({"inspect", "--raw", Cat("--", verify_tls()), Name(digest)});
  job.timeout = options_.patience;
  std::string manifest = TRY(BlameRegistry(RunConfined(options_, job)));
  if (!digest.empty() && DigestOf(manifest) != digest) {
    return Fail("the registry's manifest does not have the digest ", digest);
  }
  return manifest;
}

Result<> Registry::Download(const std::string& digest, const std::string& directory, TreeSize limit,
                            const std::function<void(TreeSize)>& measured) const {
  Job job = Copy(Name(digest), Cat("oci:", directory, ":i"));
  job.writable = {directory};
  uint64_t bytes = 0;
  Clock::time_point changed = Clock::now();
  job.check = [&]() -> Result<> {
    if (Clock::now() - changed < kDownloadPatience * options_.patience) return {};
    return Error{"nothing comes", ETIMEDOUT};
  };
  return BlameRegistry(RunFilling(options_, job, limit, [&](TreeSize size) {
    if (std::exchange(bytes, size.bytes) != size.bytes) changed = Clock::now();
    if (measured) measured(size);
  }));
}

Result<> Registry::Upload(const std::string& directory) const {
  Job job = Copy("oci:" + directory, Name(""));
  job.read_only = {directory};
  job.timeout = kUploadTimeout;
  TRY(BlameRegistry(RunConfined(options_, job)));
  return {};
}

std::string Registry::Name(const std::string& digest) const {
  if (!digest.empty()) return Cat("docker://", reference_.repository, '@', digest);
  return Cat("docker://", reference_.repository, reference_.tag.empty() ? "" : ":", reference_.tag);
}

Job Registry::Skopeo(const std::vector<std::string>& arguments) const {
  Job job{.argv = {"skopeo", "--insecure-policy", "--tmpdir", kJailHome},
          .credentials = credentials_};
  job.argv.insert(job.argv.end(), arguments.begin(), arguments.end());
  return job;
}

Job Registry::Copy(const std::string& from, const std::string& to) const {
  return Skopeo({"copy", "--quiet", "--remove-signatures", "--retry-times=2",
                 Cat("--src-", verify_tls()), Cat("--dest-", verify_tls()), "--preserve-digests",
                 from, to});
}

const char* Registry::verify_tls() const {
  const bool insecure = std::ranges::any_of(options_.insecure_registries, [&](const auto& host) {
    return reference_.repository.starts_with(host + '/');
  });
  return insecure ? "tls-verify=false" : "tls-verify=true";
}

}  // namespace ramet::store
