// The certificates with which the operator and the husks know each other.
//
// An authority is trusted well before it signs anything, and until all that it signed has expired.
// So no two parties disagree, as long as each takes up its new files within a third of a lifetime.
#pragma once

#include <vector>

#include "lib/kube/values.h"
#include "lib/x509/x509.h"

namespace ramet::op {

using x509::Credential;

// `lifetime` is that of the certificates that they sign.
struct Authorities {
  // Drops those that have expired or can't be read, and adds one when it is due.
  Result<> Renew(kube::Time now);
  std::string Bundle() const;
  // Returns `present` if that is still good for long enough, and otherwise a new one.
  Result<Credential> Issue(const char* dns_name, const Credential& present, kube::Time now) const;

  std::chrono::seconds lifetime;
  // Oldest first.
  std::vector<Credential> all;
};

// Whether one of the authorities in `bundle` vouches for the certificate at that time.
bool IsTrusted(const std::string& certificate, const std::string& bundle, kube::Time at);

}  // namespace ramet::op
