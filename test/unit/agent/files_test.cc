#include <unistd.h>

#include "guest-agent/base/files.h"
#include "guest-agent/base/users.h"
#include "guest-agent/system/identity/identity_files.h"
#include "guest-agent/system/identity/ssh_keys.h"
#include "lib/base/file.h"
#include "test/unit/results.h"

namespace ramet::guest {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

class Root : public testing::Test {
 protected:
  void Put(const std::string& path, std::string_view text) { Must(Overwrite(root_ + path, text)); }
  std::string Get(const std::string& path) { return Must(ReadFile(root_ + path)); }
  std::vector<std::string> List(const std::string& path) {
    return Must(ListDirectory(root_ + path));
  }

  // "uid gid home groups...", or the error.
  std::string Identify(std::string_view spec) {
    const Result<User> user = FindUser(root_, spec);
    if (!user) return user.error().message;
    std::string text = Cat(user->uid, " ", user->gid, " ", user->home);
    for (const gid_t group : user->groups) text += Cat(" ", group);
    return text;
  }

  void PutKey(const std::string& type) {
    Put("/etc/ssh/ssh_host_" + type + "_key", "old");
    Put("/etc/ssh/ssh_host_" + type + "_key.pub", "old");
  }

  static Result<> FakeKeygen(const std::vector<std::string>& argv) {
    TRY(WriteFile(argv.back(), "new " + argv[3]));
    return WriteFile(argv.back() + ".pub", "new");
  }

  TemporaryDirectory directory_ = Must(TemporaryDirectory::Create());
  std::string root_ = directory_.path();
};

TEST_F(Root, UsersAreFoundByNameOrNumber) {
  Put("/etc/passwd",
      "#app:x:5:5::/:\nbroken\n\nroot:x:0:0::/root:/bin/sh\r\napp:x:1000:100::/home/app:\r\n");
  Put("/etc/group", "users:x:100:app\r\naudio:x:29:other,app\r\nvideo:x:44:apple\nnone:x:7:");
  EXPECT_EQ(Identify(""), "0 0 /root 0");
  EXPECT_EQ(Identify("app"), "1000 100 /home/app 100 29");
  EXPECT_EQ(Identify("1000"), "1000 100 /home/app 100 29");
  EXPECT_EQ(Identify("app:video"), "1000 44 /home/app 44");
  EXPECT_EQ(Identify("77"), "77 0 / 0");
  EXPECT_EQ(Identify("77:88"), "77 88 / 88");
}

TEST_F(Root, AnUnknownUserNeverBecomesRoot) {
  EXPECT_EQ(Identify(""), "0 0 / 0");
  for (const char* spec : {"app", "-1", "4294967295", "4294967296", "1x"}) {
    EXPECT_THAT(Identify(spec), HasSubstr("there is no user"));
  }
  EXPECT_THAT(Identify("1:staff"), HasSubstr("no group \"staff\""));
  EXPECT_THAT(Identify("1:2:3"), HasSubstr("neither"));
}

TEST_F(Root, AForkKeepsTheWorkloadsOwnHostsAndNameServers) {
  Must(WriteHostName(root_, "a-rather-long-name"));
  Must(WriteNameServer(root_, 0x0a000001));
  Put("/etc/hosts", Get("/etc/hosts") + "192.0.2.1 mine");
  Put("/etc/resolv.conf", "search example.com\n");
  Must(WriteHostName(root_, "short"));
  Must(WriteNameServer(root_, 0x0a000005));
  Must(WriteNameServer(root_, 0xc6120109));
  EXPECT_EQ(Get("/etc/hostname"), "short\n");
  EXPECT_THAT(Get("/etc/hosts"),
              MatchesRegex("#[^\n]*\n127.0.1.1\tshort\n127.0.0.1\tlocalhost\n.*\n192.0.2.1 mine"));
  EXPECT_THAT(Get("/etc/resolv.conf"),
              MatchesRegex("#[^\n]*\nnameserver 198.18.1.9\nsearch example.com\n"));
}

TEST_F(Root, IdsAreNewEachTimeAndWellFormed) {
  Must(WriteMachineId(root_, Must(NewUuid())));
  const std::string first = Get("/etc/machine-id");
  EXPECT_FALSE(Exists(root_ + "/var/lib/dbus"));
  Put("/var/lib/dbus/machine-id", first);
  Must(WriteMachineId(root_, Must(NewUuid())));
  EXPECT_THAT(Get("/etc/machine-id"), AllOf(MatchesRegex("[0-9a-f]{32}\n"), Not(first)));
  EXPECT_EQ(Get("/var/lib/dbus/machine-id"), Get("/etc/machine-id"));
  Must(WriteNewBootId(root_));
  EXPECT_THAT(Get(kBootIdPath), MatchesRegex(".{8}-.{4}-4.{3}-[89ab].{3}-.{12}\n"));
}

TEST_F(Root, CloudInitKeepsOnlyItsSeed) {
  Must(ForgetCloudInstance(root_));
  for (const char* path : {"instances/i-1/sem/done", "data/instance-id", "seed/user-data"}) {
    Put(Cat("/var/lib/cloud/", path), "x");
  }
  ASSERT_EQ(symlink("instances/i-1", (root_ + "/var/lib/cloud/instance").c_str()), 0);
  Must(ForgetCloudInstance(root_));
  EXPECT_THAT(List("/var/lib/cloud"), ElementsAre("seed"));
}

TEST_F(Root, NoOldSshKeyRemainsAndASpareRsaKeyIsNotMadeAgain) {
  EXPECT_FALSE(Must(ReplaceSshHostKeys(root_, FakeKeygen)));
  PutKey("ed25519");
  PutKey("rsa");
  Put("/etc/ssh/ssh_host_ed25519_key-cert.pub", "old");
  Put("/etc/ssh/sshd_config", "#HostKey /etc/ssh/ssh_host_rsa_key\n");
  EXPECT_TRUE(Must(ReplaceSshHostKeys(root_, FakeKeygen)));
  EXPECT_THAT(List("/etc/ssh"),
              ElementsAre("ssh_host_ed25519_key", "ssh_host_ed25519_key.pub", "sshd_config"));
  EXPECT_EQ(Get("/etc/ssh/ssh_host_ed25519_key"), "new ed25519");
}

TEST_F(Root, AnRsaKeyThatSshdNeedsIsMadeAgain) {
  PutKey("rsa");
  Must(ReplaceSshHostKeys(root_, FakeKeygen));
  EXPECT_EQ(Get("/etc/ssh/ssh_host_rsa_key"), "new rsa");

  PutKey("rsa");
  PutKey("ecdsa");
  Put("/etc/ssh/sshd_config.d/keys.conf", "  hostkey=\"/etc/ssh/ssh_host_rsa_key\"\r\n");
  Must(ReplaceSshHostKeys(root_, FakeKeygen));
  EXPECT_EQ(Get("/etc/ssh/ssh_host_rsa_key"), "new rsa");
}

TEST_F(Root, AFailedKeygenLeavesSshdItsKeys) {
  PutKey("ed25519");
  PutKey("rsa");
  EXPECT_EQ(ErrorOf(ReplaceSshHostKeys(root_, [](auto&) { return Fail("broken"); })), "broken");
  EXPECT_EQ(Get("/etc/ssh/ssh_host_ed25519_key"), "old");
  EXPECT_EQ(Get("/etc/ssh/ssh_host_rsa_key"), "old");
}

}  // namespace
}  // namespace ramet::guest
