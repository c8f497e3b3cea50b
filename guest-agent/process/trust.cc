#include "guest-agent/process/trust.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"

namespace ramet::guest {
namespace {

// Debian's and Alpine's update-ca-certificates put what is there in each bundle that they make.
constexpr const char* kOwnFile = "/usr/local/share/ca-certificates/ramet.crt";
// Likewise for Fedora's and SUSE's.
constexpr std::array kAnchorFolders{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors"};
// Debian's and Alpine's, Fedora's, SUSE's, and LibreSSL's.
constexpr std::array kBundles{"/etc/ssl/certs/ca-certificates.crt",
                              "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                              "/etc/ssl/cert.pem"};
// Each takes the place of a program's own authorities.
constexpr std::array kBundleVariables{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                      "CARGO_HTTP_CAINFO"};
constexpr const char* kNodeVariable = "NODE_EXTRA_CA_CERTS";

// Zero unless it is a plain file, since PID 1 must not wait for a pipe.
size_t SizeOf(const std::string& path) {
  struct stat about {};
  return stat(path.c_str(), &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : 0;
}

Result<> Swap(const std::string& path, const std::string& old, const std::string& certificate) {
  std::string text = TRY(ReadFile(path));
  if (text.find(certificate) != std::string::npos) return {};
  if (const size_t at = text.find(old); at != std::string::npos) text.erase(at, old.size());
  return Overwrite(path, Cat(text, text.empty() || text.ends_with('\n') ? "" : "\n", certificate));
}

}  // namespace

Result<> Trust::Install(const std::string& certificate, const Variables& variables) {
  if (certificate.empty() || certificate == installed_) return {};
  const std::string old = SizeOf(root_ + kOwnFile) > 0 ? TRY(ReadFile(root_ + kOwnFile)) : "";
  std::set<std::string> bundles(kBundles.begin(), kBundles.end());
  for (const auto& [name, value] : variables) {
    if (name == kNodeVariable || std::ranges::count(kBundleVariables, name) > 0)
      bundles.insert(value);
  }
  std::erase_if(bundles, [&](const std::string& path) { return SizeOf(root_ + path) == 0; });
  if (bundles.empty()) TRY(Overwrite(root_ + kBundles[0], certificate));
  for (const std::string& path : bundles) TRY(Swap(root_ + path, old, certificate));
  for (const char* folder : kAnchorFolders) {
    if (Exists(root_ + folder)) TRY(Overwrite(Cat(root_, folder, "/ramet.crt"), certificate));
  }
  TRY(Overwrite(root_ + kOwnFile, certificate));
  installed_ = certificate;
  return {};
}

void Trust::AddVariables(Variables& variables) const {
  if (installed_.empty()) return;
  variables.try_emplace(kNodeVariable, kOwnFile);
  // A bundle with no other authority would cost those programs the internet's.
  const auto* bundle = std::ranges::find_if(
      kBundles, [&](const char* path) { return SizeOf(root_ + path) > installed_.size(); });
  if (bundle == kBundles.end()) return;
  for (const char* name : kBundleVariables) variables.try_emplace(name, *bundle);
}

}  // namespace ramet::guest
