// Keeps the static program from loading the libraries of the system that it runs on, which were
// built for another C library.
#include <nss.h>
#include <openssl/crypto.h>

namespace {

[[gnu::constructor]] void StandAlone() {
  // These two are built in, and are all that kubectl uses. nsswitch.conf may name modules.
  __nss_configure_lookup("hosts", "files dns");
  // openssl.cnf may name modules too.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
}

}  // namespace
