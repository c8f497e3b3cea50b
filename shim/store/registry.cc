#include "shim/store/registry.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "lib/base/text.h"

namespace ramet::store {
namespace {

// How many times its patience a download can stand still.
constexpr int kDownloadPatience = 3;
constexpr std::chrono::minutes kUploadTimeout{30};
// Of a namespace's, for one place. Each can cost a request.
constexpr size_t kMaxLogins = 16;

// skopeo's words for what only the user can mend. No reference has a space, so none matches.
constexpr std::array kRefusals = {" unknown: ",
                                  ": manifest unknown",
                                  " denied: ",
                                  " is denied",
                                  " unauthorized: ",
                                  "authentication required",
                                  "invalid username/password",
                                  "illegal base64",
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

Error BlameRegistry(Error error) {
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

// Trouble may pass, so it counts for more than a refusal. Otherwise the first is what was meant.
void KeepWorse(std::optional<Error>& kept, const Error& error) {
  if (!kept || (kept->code == 0 && error.code != 0)) kept = error;
}

// Those of a download that was killed would count towards the next one's size.
void RemovePartialBlobs(const std::string& directory) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(directory, ignored)) {
    if (entry.path().filename().string().starts_with("oci-put-blob")) remove(entry, ignored);
  }
}

}  // namespace

Result<Mirror> Mirror::Parse(std::string_view text) {
  const std::vector<std::string_view> sides = Split(text, '=');
  std::string_view prefix = sides.back();
  const bool insecure = prefix.starts_with("http://");
  if (insecure || prefix.starts_with("https://")) prefix.remove_prefix(prefix.find(':') + 3);
  if (prefix.ends_with('/')) prefix.remove_suffix(1);
  const std::string registry = FullName(Cat(sides[0], "/a/b")), mirror = Cat(prefix, "/a/b");
  if (sides.size() != 2 || std::ranges::count(registry, '/') != 2 || !ParseReference(registry) ||
      !ParseReference(mirror) || FullName(mirror) != mirror) {
    return Fail('"', Printable(text), "\" is not like docker.io=mirror.example:5000/path");
  }
  return Mirror{registry.substr(0, registry.find('/')), Cat(prefix), insecure};
}

Result<Registry> Registry::Open(const ImageOptions& options, const std::string& reference,
                                const std::string& auth, NodeLoginSource node_logins) {
  Registry registry;
  registry.options_ = options;
  registry.reference_ = TRY(ParseReference(reference));
  registry.logins_ = TRY(ParseLogins(auth));
  registry.node_logins_ = std::move(node_logins);
  const auto is_insecure = [&](const std::string& name) {
    return std::ranges::any_of(options.insecure_registries,
                               [&](const auto& host) { return name.starts_with(host + '/'); });
  };
  const std::string name = FullName(registry.reference_.repository);
  registry.origin_ = {name, is_insecure(name)};
  for (const std::string& text : options.mirrors) {
    const Mirror mirror = TRY(Mirror::Parse(text));
    if (!name.starts_with(mirror.registry + '/')) continue;
    const std::string there = mirror.prefix + name.substr(mirror.registry.size());
    registry.mirrors_.push_back({there, mirror.insecure || is_insecure(there)});
  }
  return registry;
}

std::optional<std::string> Registry::Digest() const {
  const std::string& pinned = reference_.digest;
  const std::string version = !pinned.empty() ? pinned : reference_.tag;
  std::string digest;
  // On a copy, since what the resolver can't do skopeo may.
  std::vector<Source> sources = PullSources();
  const Result<> found = TryEach(sources, [&](const Source& source) -> Result<> {
    const Job job{.argv = {options_.resolver, source.name, version.empty() ? "latest" : version,
                           source.insecure ? "insecure" : "secure"},
                  .credentials = FormatLogin(source.login, source.name),
                  .timeout = options_.patience / 2};
    digest = TRY(RunConfined(options_, job));
    if (!IsDigest(digest) || (!pinned.empty() && digest != pinned)) return Fail("a wrong digest");
    return {};
  });
  return found ? std::optional(digest) : std::nullopt;
}

Result<std::string> Registry::Manifest(const std::string& digest) const {
  std::string manifest;
  TRY(TryEach(PullSources(), [&](const Source& source) -> Result<> {
    Job job = Skopeo(source, "--", {"inspect", "--raw", Name(source, digest)});
    job.timeout = options_.patience;
    manifest = TRY(RunConfined(options_, job));
    if (digest.empty() || DigestOf(manifest) == digest) return {};
    return Fail("the registry's manifest does not have the digest ", digest);
  }));
  return manifest;
}

Result<> Registry::Download(const std::string& digest, const std::string& directory, TreeSize limit,
                            const std::function<void(TreeSize)>& measured) const {
  return TryEach(PullSources(), [&](const Source& source) {
    RemovePartialBlobs(directory);
    Job job = Copy(source, "--src-", Name(source, digest), Cat("oci:", directory, ":i"));
    job.writable = {directory};
    uint64_t bytes = 0;
    Clock::time_point changed = Clock::now();
    job.check = [&]() -> Result<> {
      if (Clock::now() - changed < kDownloadPatience * options_.patience) return {};
      return Error{"nothing comes", ETIMEDOUT};
    };
    return RunFilling(options_, job, limit, [&](TreeSize size) {
      if (std::exchange(bytes, size.bytes) != size.bytes) changed = Clock::now();
      if (measured) measured(size);
    });
  });
}

Result<> Registry::Upload(const std::string& directory) const {
  std::vector<Source> sources;
  AddSources(origin_, {}, sources);
  return TryEach(sources, [&](const Source& source) -> Result<> {
    Job job = Copy(source, "--dest-", "oci:" + directory, Name(source, ""));
    job.read_only = {directory};
    job.timeout = kUploadTimeout;
    TRY(RunConfined(options_, job));
    return {};
  });
}

void Registry::AddSources(const Source& place, const std::vector<Login>& of_node,
                          std::vector<Source>& sources) const {
  std::vector<Login> logins = LoginsFor(logins_, place.name);
  logins.resize(std::min(logins.size(), kMaxLogins));
  std::ranges::copy(LoginsFor(of_node, place.name), std::back_inserter(logins));
  for (Login& login : logins) sources.push_back({place.name, place.insecure, std::move(login)});
  sources.push_back(place);
}

std::vector<Registry::Source>& Registry::PullSources() const {
  const auto add = [&](const Source& place) {
    const NodeLogins of_node = node_logins_ ? node_logins_(place.name) : NodeLogins{};
    if (of_node.trouble) node_trouble_ = of_node.trouble;
    AddSources(place, of_node.logins, pull_sources_);
  };
  if (pull_sources_.empty()) {
    std::ranges::for_each(mirrors_, add);
    add(origin_);
  }
  return pull_sources_;
}

Result<> Registry::TryEach(std::vector<Source>& sources,
                           const std::function<Result<>(const Source&)>& attempt) const {
  std::optional<Error> of_origin, of_mirrors;
  std::set<std::string> silent;
  for (auto source = sources.begin(); source != sources.end(); ++source) {
    if (silent.contains(source->name)) continue;
    Result<> done = attempt(*source);
    if (done) {
      std::rotate(sources.begin(), source, source + 1);
      return done;
    }
    if (done.error().code == ETIMEDOUT) silent.insert(source->name);
    const Error error = BlameRegistry(done.error());
    if (error.code != 0 && error.code != kRegistryTrouble) return error;
    if (source->name == origin_.name) {
      KeepWorse(of_origin, error);
    } else {
      KeepWorse(of_mirrors, {Cat("its mirror ", source->name, ": ", error.message), error.code});
    }
  }
  Error error = of_origin.value_or(Error{});
  for (const std::optional<Error>& other : {of_mirrors, node_trouble_}) {
    if (!other) continue;
    error.message += "; " + other->message;
    if (other->code != 0) error.code = kRegistryTrouble;
  }
  return error;
}

std::string Registry::Name(const Source& source, const std::string& digest) const {
  if (!digest.empty()) return Cat("docker://", source.name, '@', digest);
  return Cat("docker://", source.name, reference_.tag.empty() ? "" : ":", reference_.tag);
}

Job Registry::Skopeo(const Source& source, const char* side,
                     std::vector<std::string> arguments) const {
  arguments.push_back(Cat(side, "tls-verify=", source.insecure ? "false" : "true"));
  if (!options_.registry_ca.empty()) {
    const std::string directory = std::filesystem::path(kJailAuthorities).parent_path();
    arguments.push_back(Cat(side, "cert-dir=", directory));
  }
  arguments.insert(arguments.begin(), {"skopeo", "--insecure-policy", "--tmpdir", kJailHome});
  return {.argv = std::move(arguments), .credentials = FormatLogin(source.login, source.name)};
}

Job Registry::Copy(const Source& source, const char* side, std::string from, std::string to) const {
  return Skopeo(source, side,
                {"copy", "--quiet", "--remove-signatures", "--retry-times=2", "--preserve-digests",
                 std::move(from), std::move(to)});
}

}  // namespace ramet::store
