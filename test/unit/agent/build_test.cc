// The steps of a build, with the real script and BusyBox.
#include <unistd.h>

#include <filesystem>

#include "guest-agent/system/modules.h"
#include "lib/dockerfile/expand.h"
#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

using agent::BuildProgress;
using agent::BuildStep;

class Steps : public GuestTest {
 protected:
  void SetUp() override {
    GuestTest::SetUp();
    const std::string tools = Path(kToolsDirectory);
    Must(MakeDirectories(tools));
    std::filesystem::create_symlink("/bin/busybox", tools + "/busybox");
    std::filesystem::create_symlink(RAMET_BUILD_STEP, tools + "/build-step.sh");
  }

  BuildProgress Ask(const BuildStep& step) {
    agent::Request request;
    *request.mutable_build_step() = step;
    return Call(request).last.build_progress();
  }

  BuildProgress Take(BuildStep step, const std::string& archive = "") {
    step.set_after(Ask({}).id());
    step.set_id(step.after() + "+");
    if (step.timeout_ms() == 0) step.set_timeout_ms(60'000);
    BuildProgress progress = Ask(step);
    while (progress.state() == BuildProgress::WANTS_ARCHIVE) {
      step.mutable_archive()->set_offset(progress.archive_bytes());
      step.mutable_archive()->set_data(archive.substr(progress.archive_bytes(), 100));
      Ask(step);
      progress = Ask(step);
    }
    RunUntil([&] { return (progress = Ask(step)).state() != BuildProgress::RUNNING; });
    return progress;
  }

  static BuildStep Script(const std::string& script) {
    BuildStep step;
    SetArgv(step.mutable_run()->mutable_argv(), {"sh", "-c", script});
    return step;
  }
};

TEST_F(Steps, RunOnceHoweverOftenOrLateTheyAreAskedFor) {
  BuildStep first = Script("echo once >>count");
  EXPECT_EQ(Take(first).state(), BuildProgress::DONE);
  const BuildProgress second = Take(Script("seq 100000; exit 3"));
  EXPECT_EQ(second.failure(), "it exited with code 3");
  EXPECT_EQ(second.output_bytes(), 588'895);
  EXPECT_THAT(second.output(), testing::EndsWith("\n100000\n"));
  first.set_id("+");
  EXPECT_EQ(Ask(first).id(), "++");
  EXPECT_EQ(Take(first).id(), "++") << "nothing follows a failure";
  EXPECT_EQ(Must(ReadFile(Path("/work/count"))), "once\n");
}

TEST_F(Steps, ChangeTheDefaultsNowAndForTheNextBoot) {
  BuildStep env, directory;
  agent::Variable& variable = *env.mutable_env()->add_variables();
  variable.set_name("ORIGIN");
  variable.set_value("$ORIGIN-${ARG}");
  agent::Variable& arg = *env.add_args();
  arg.set_name("ARG");
  arg.set_value("$(id)");
  directory.set_directory("deep/${UNSET:-er}");
  Take(env);
  Take(directory);
  EXPECT_EQ(Call(Shell("echo $ORIGIN $ARG $(pwd)")).out, "image-$(id) " + Path("/work/deep/er\n"));
  EXPECT_EQ(machine_.profile.boot().working_directory(), "/work/deep/er");
  EXPECT_EQ(machine_.profile.boot().env(0).value(), "image-$(id)");
}

TEST_F(Steps, CopyAsDockerDoes) {
  const std::string archive = Call(Shell(R"(mkdir -p from/src/sub; cd from
      echo 1 >src/.hidden; echo 2 >'src/sub/a b'; echo 3 >'x[1].txt'; echo 4 >y.txt; ln -s y.txt link
      tar -cz .)"))
                                  .out;
  const struct {
    const char* source;
    const char* destination;
    const char* result;
  } rows[] = {
      {"src", "new", "./new/.hidden ./new/sub/a b ./real/kept"},
      {"src", ".", "./.hidden ./real/a b ./real/kept"},
      {"y.txt", "a/b", "./a/b ./real/kept"},
      {"y.txt", "a/b/", "./a/b/y.txt ./real/kept"},
      {"y.txt", "real", "./real/kept ./real/y.txt"},
      {"x[1].txt", "real/kept", "./real/kept"},
      {"*.txt", "a", "./a/x[1].txt ./a/y.txt ./real/kept"},
      {"src/**/*", "a", "./a/.hidden ./a/sub/a b ./real/kept"},
  };
  for (const auto& row : rows) {
    Call(Shell("rm -rf to; mkdir -p to/real; touch to/real/kept; ln -s real to/sub"));
    BuildStep step;
    step.mutable_copy()->set_source(row.source);
    step.mutable_copy()->set_destination(Cat("to/", row.destination));
    step.mutable_copy()->set_mode("0750");
    const BuildProgress progress = Take(step, archive);
    ASSERT_EQ(progress.state(), BuildProgress::DONE) << row.source << progress.output();
    EXPECT_EQ(Call(Shell("cd to; find . -type f | LC_ALL=C sort | paste -sd ' '")).out,
              Cat(row.result, '\n'));
    EXPECT_NE(Call(Shell("find to -type f -perm 750")).out, "");
  }
  EXPECT_EQ(Must(ListDirectory(Path("/"))), (Strings{"run", "work"}));
  BuildStep step;
  step.mutable_copy()->set_source("$(reboot)*");
  EXPECT_EQ(Take(step, archive).output(), "nothing that was uploaded matches $(reboot)*\n");
}

TEST_F(Steps, TryTheProbeUntilItPassesOrTheCommandFails) {
  BuildStep start, ready;
  SetArgv(start.mutable_command(), {"sh", "-c", "sleep 0.1; touch up; exec sleep 100"});
  SetArgv(ready.mutable_ready(), {"test", "-e", "up"});
  Take(start);
  EXPECT_EQ(Take(ready).state(), BuildProgress::DONE);
  Must(RemoveTree(Path("/work/up")));
  start.mutable_command()->set_args(2, "echo broken; exit 9");
  Take(start);
  const BuildProgress progress = Take(ready);
  EXPECT_EQ(progress.failure(), "the start command exited with code 9");
  EXPECT_EQ(progress.output(), "broken\n");
}

TEST_F(Steps, EndAtTheirTimeout) {
  BuildStep step = Script("sleep 100");
  step.set_timeout_ms(1);
  EXPECT_THAT(Take(step).failure(), testing::HasSubstr("had not succeeded after"));
}

TEST(Expand, KnowsDockersForms) {
  const dockerfile::Variables variables{{"A", "a"}, {"EMPTY", ""}};
  for (const auto& [text, result] :
       std::map<std::string, std::string>{{"$A/${A}b/$Ab", "a/ab/"},
                                          {"${EMPTY:-${A}x} ${A:-x} ${A:+y} ${B:+y}", "ax a y "},
                                          {R"(\$A \\$A \n $ $(id))", R"($A \a \n $ $(id))"}}) {
    EXPECT_EQ(Must(dockerfile::Expand(text, variables)), result);
  }
  EXPECT_THAT(ErrorOf(dockerfile::Expand("${A:-", variables)), testing::HasSubstr("has no }"));
  EXPECT_THAT(ErrorOf(dockerfile::Expand("${A%a}", variables)), testing::HasSubstr("must be"));
}

}  // namespace
}  // namespace ramet::guest
