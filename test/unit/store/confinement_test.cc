#include "shim/store/confinement.h"

#include <filesystem>

#include "lib/base/file.h"
#include "shim/store/image_tree.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

using testing::HasSubstr;
using testing::Not;

class Confinement : public testing::Test {
 protected:
  // With the directory that it may use as $1, and another as $2.
  Command Script(const std::string& script) const {
    return Confined({"sh", "-ec", script, "sh", inside_.path(), outside_.path()}, {inside_.path()});
  }
  Result<std::string> Run(const std::string& script) const {
    return RunProgram(Script(script), After(std::chrono::seconds(60)));
  }

  const TemporaryDirectory inside_ = Must(TemporaryDirectory::Create());
  const TemporaryDirectory outside_ = Must(TemporaryDirectory::Create());
};

TEST_F(Confinement, ReachesOnlyItsOwnDirectory) {
  EXPECT_EQ(Must(Run(R"(touch "$1/file"; chown 12:34 "$1/file"; stat -c %u:%g "$1/file")")),
            "12:34\n");
  EXPECT_THAT(ErrorOf(Run(R"(ln -s "$2" "$1/link"; touch "$1/link/file")")), HasSubstr("No such"));
  EXPECT_TRUE(std::filesystem::is_empty(outside_.path()));
  EXPECT_EQ(Must(Run("ls /")), "lib\nlib64\ntmp\nusr\n");
  EXPECT_EQ(Must(Run("test -w /usr/bin || echo read-only")), "read-only\n");
  EXPECT_THAT(ErrorOf(Run(R"(mknod "$1/zero" c 1 5; head -c 1 "$1/zero")")), HasSubstr("denied"));
  EXPECT_EQ(Must(Run("ip -brief link | cut -d ' ' -f 1")), "lo\n");
}

TEST_F(Confinement, CannotHaveAnotherFileQuotedAsItsLog) {
  Must(WriteFile(outside_.path() + "/key", "private"));
  const Result<> run = RunFilling(Script(R"(echo why >&2; ln -sf "$2/key" "$1/log"; exit 1)"),
                                  inside_.path(), kMaxImageSize, After(std::chrono::seconds(60)));
  EXPECT_THAT(ErrorOf(run), AllOf(HasSubstr("why"), Not(HasSubstr("private"))));
}

}  // namespace
}  // namespace ramet::store
