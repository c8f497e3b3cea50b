#include "guest-agent/process/trust.h"

#include "guest-agent/base/files.h"
#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

constexpr const char* kDebianBundle = "/etc/ssl/certs/ca-certificates.crt";

TEST(Trust, AddsToEachBundleAndTakesThePlaceOfAnEarlierAuthority) {
  const TemporaryDirectory root = Must(TemporaryDirectory::Create());
  for (const char* bundle : {kDebianBundle, "/own.pem"})
    Must(Overwrite(root.path() + bundle, "roots"));
  Trust::Variables variables{{"SSL_CERT_FILE", "/own.pem"}};
  Trust trust(root.path());
  Must(trust.Install("first\n", variables));
  // As after a reboot, and then in another namespace.
  for (const char* authority : {"first\n", "second\n"})
    Must(Trust(root.path()).Install(authority, variables));
  for (const char* bundle : {kDebianBundle, "/own.pem"})
    EXPECT_EQ(Must(ReadFile(root.path() + bundle)), "roots\nsecond\n");
  trust.AddVariables(variables);
  EXPECT_EQ(variables["SSL_CERT_FILE"], "/own.pem");
  EXPECT_EQ(variables["REQUESTS_CA_BUNDLE"], kDebianBundle);
  EXPECT_EQ(Must(ReadFile(root.path() + variables["NODE_EXTRA_CA_CERTS"])), "second\n");
}

TEST(Trust, LeavesProgramsTheirOwnAuthoritiesIfTheImageHasNone) {
  const TemporaryDirectory root = Must(TemporaryDirectory::Create());
  Trust trust(root.path());
  Must(trust.Install("only\n", {}));
  EXPECT_EQ(Must(ReadFile(root.path() + kDebianBundle)), "only\n");
  Trust::Variables variables;
  trust.AddVariables(variables);
  EXPECT_THAT(variables, testing::ElementsAre(testing::Key("NODE_EXTRA_CA_CERTS")));
}

}  // namespace
}  // namespace ramet::guest
