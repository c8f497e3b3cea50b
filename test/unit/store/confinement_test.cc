#include "shim/store/confinement.h"

#include <sys/stat.h>

#include <filesystem>
#include <future>

#include "lib/base/file.h"
#include "shim/store/image_tree.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Confinement : public testing::Test {
 protected:
  // With the directory that it may use as $1, and another as $2.
  Job Script(const std::string& script) const {
    return {.argv = {"sh", "-ec", script, "sh", inside_.path(), outside_.path()},
            .writable = {inside_.path()},
            .timeout = std::chrono::minutes(1)};
  }
  Job ClientScript(const std::string& script) const {
    Job job = Script(script);
    job.credentials = "password";
    return job;
  }
  Result<std::string> Unpacker(const std::string& script) const {
    return RunConfined(options_, Script(script));
  }
  Result<std::string> Client(const std::string& script) const {
    return RunConfined(options_, ClientScript(script));
  }

  ImageOptions options_;
  const TemporaryDirectory inside_ = Must(TemporaryDirectory::Create());
  const TemporaryDirectory outside_ = Must(TemporaryDirectory::Create());
};

TEST_F(Confinement, AnUnpackerReachesOnlyItsOwnDirectory) {
  EXPECT_EQ(Must(Unpacker(R"(touch "$1/file"; stat -c %u "$1/file")")),
            Cat(options_.first_uid, "\n"));
  EXPECT_THAT(Must(Unpacker("setpriv --dump --dump")), HasSubstr("Permitted capabilities: [none]"));
  EXPECT_THAT(ErrorOf(Unpacker(R"(ln -s "$2" "$1/link"; touch "$1/link/file")")),
              HasSubstr("No such"));
  EXPECT_THAT(ErrorOf(Unpacker("true")), HasSubstr("not a plain file"));
  std::filesystem::remove(inside_.path() + "/link");
  EXPECT_TRUE(std::filesystem::is_empty(outside_.path()));
  EXPECT_EQ(Must(Unpacker("ls /")), "lib\nlib64\ntmp\nusr\n");
  EXPECT_EQ(Must(Unpacker("test -w /usr/bin || echo read-only")), "read-only\n");
  EXPECT_THAT(ErrorOf(Unpacker(R"(mknod "$1/zero" c 1 5; head -c 1 "$1/zero")")),
              HasSubstr("not permitted"));
  EXPECT_THAT(ErrorOf(Unpacker("python3 -Sc 'import socket; socket.socket()'")),
              HasSubstr("not implemented"));
}

TEST_F(Confinement, AClientIsAUserOfItsOwnWithNoPowers) {
  EXPECT_THAT(Must(Client("setpriv --dump --dump")),
              AllOf(HasSubstr(Cat("\neuid: ", options_.first_uid, "\n")),
                    HasSubstr(Cat("\negid: ", options_.first_uid, "\n")),
                    HasSubstr("Supplementary groups: [none]"), HasSubstr("no_new_privs: 1"),
                    HasSubstr("Permitted capabilities: [none]"),
                    HasSubstr("Capability bounding set: [none]")));
  EXPECT_EQ(Must(Client("cat /auth.json")), "password");
  Must(Client(R"(for path in "$2" /dev /proc /sys /etc/passwd; do test ! -e "$path"; done)"));
  Must(Client("python3 -Sc 'import socket; socket.socket()'"));
  for (const char* script :
       {"python3 -Sc 'import socket; socket.socket(socket.AF_UNIX)'", "unshare --user true"}) {
    EXPECT_THAT(ErrorOf(Client(script)), HasSubstr("not implemented")) << script;
  }
}

TEST_F(Confinement, TwoClientsAtOnceAreTwoUsers) {
  Job first = ClientScript(R"(id -u; touch "$1/on"; until test -e "$1/off"; do sleep 0.05; done)");
  auto its_user = std::async(std::launch::async, [&] { return RunConfined(options_, first); });
  while (!std::filesystem::exists(inside_.path() + "/on") &&
         its_user.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
  }
  const std::string second = Must(RunConfined(options_, {.argv = {"id", "-u"}, .credentials = ""}));
  Must(WriteFile(inside_.path() + "/off", ""));
  EXPECT_NE(Must(its_user.get()), second);
}

TEST_F(Confinement, AClientLeavesOnlyPlainFilesAndChangesNoneThatWereThere) {
  Must(WriteFile(inside_.path() + "/blob", "whole"));
  EXPECT_THAT(ErrorOf(Client(R"(echo more >>"$1/blob")")), HasSubstr("denied"));
  Must(Client(R"(mkdir "$1/folder"; touch "$1/folder/file")"));
  struct stat file {};
  ASSERT_EQ(stat((inside_.path() + "/folder/file").c_str(), &file), 0);
  EXPECT_EQ(file.st_uid, geteuid());
  EXPECT_THAT(ErrorOf(Client(R"(ln -s "$2" "$1/link")")), HasSubstr("not a plain file"));
}

TEST_F(Confinement, AClientReadsWhatItIsToPushButCannotChangeIt) {
  Must(WriteFile(outside_.path() + "/blob", "whole"));
  Job job = ClientScript(R"(cat "$2/blob"; echo more >>"$2/blob" || echo " and kept")");
  job.read_only = {outside_.path()};
  EXPECT_EQ(Must(RunConfined(options_, job)), "whole and kept\n");
}

TEST_F(Confinement, TheNodesTroubleIsToldFromTheProgramsOwn) {
  EXPECT_EQ(Unpacker("exit 1").error().code, kProgramFailed);
  EXPECT_EQ(Unpacker("echo write: no space left on device >&2; exit 1").error().code, ENOSPC);
  EXPECT_EQ(Unpacker("exit 137").error().code, EINTR);
  EXPECT_EQ(RunConfined(options_, {.argv = {"no-such-program"}}).error().code, EIO);
  Job slow = Script("sleep 600");
  slow.timeout = std::chrono::milliseconds(100);
  EXPECT_EQ(RunConfined(options_, slow).error().code, ETIMEDOUT);

  slow = Script("sleep 600");
  slow.check = [&] {
    options_.keep_free_bytes = UINT64_MAX;
    return Result<>();
  };
  EXPECT_EQ(RunConfined(options_, slow).error().code, ENOSPC);
}

TEST_F(Confinement, AProgramThatWritesTooMuchIsStopped) {
  const Job job = Script(R"(truncate -s 3M "$1/large"; touch "$1/small"; sleep 600)");
  EXPECT_EQ(ErrorOf(RunFilling(options_, job, {.bytes = 2 << 20, .files = 9})),
            "it is larger than 2 MiB");
  EXPECT_EQ(ErrorOf(RunFilling(options_, job, {.bytes = 9 << 20, .files = 2})),
            "it has more than 2 files");
}

}  // namespace
}  // namespace ramet::store
