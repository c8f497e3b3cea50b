// Dockerfiles and their contexts.
#include <nlohmann/json.hpp>
#include <regex>

#include "cli/build/context.h"
#include "cli/build/translate.h"
#include "lib/base/file.h"
#include "lib/base/process.h"
#include "test/unit/results.h"

namespace ramet::cli {
namespace {

Result<kube::Json> Translated(const std::string& file,
                              const dockerfile::Variables& arguments = {}) {
  return TranslateDockerfile(file, arguments, [](const std::string& source) -> Result<std::string> {
    return "of " + source;
  });
}

TEST(Dockerfile, BecomesASpecHoweverItWasSaved) {
  const std::string file = Must(ReadFile(RAMET_CLI_TESTS "/every.Dockerfile"));
  const std::string args = R"("args": [{"name": "LEVEL", "value": "1"}])";
  const std::string copy = R"("destination": "/to/", "owner": "app:app", "mode": "0640")";
  const kube::Json spec = Must(kube::ParseJson(Cat(R"~({
    "source": {"image": "mine"},
    "steps": [
      {"env": [{"name": "HOME_DIR", "value": "${HOME:-/root}"},
               {"name": "PATH", "value": "/opt/my app:$PATH"},
               {"name": "PRICE", "value": "\\$5"}], )~",
                                                   args, R"(},
      {"env": [{"name": "OLD", "value": "style with spaces"}], )",
                                                   args, R"(},
      {"workdir": "/my app", )",
                                                   args, R"(},
      {"copy": {"source": "a.txt", "upload": "of a.txt", )",
                                                   copy, "}, ", args, R"(},
      {"copy": {"source": "src", "upload": "of src", )",
                                                   copy, "}, ", args, R"~(},
      {"run": ["/bin/sh", "-c", "echo $((1<<2))  && make"], )~",
                                                   args, R"(},
      {"run": ["make", "install"], )",
                                                   args, R"(},
      {"env": [{"name": "LEVEL", "value": "2"}], )",
                                                   args, R"(},
      {"user": "app"}],
    "readyCommand": ["/bin/bash", "-ec", "curl -f localhost"],
    "command": ["serve", "--port", "80"]})")));
  EXPECT_EQ(Must(Translated(file, {{"BASE", "mine"}})), spec);
  const std::string from_windows =
      "\xef\xbb\xbf" + std::regex_replace(file, std::regex("\n"), "\r\n");
  EXPECT_EQ(Must(Translated(from_windows, {{"BASE", "mine"}})), spec);
}

TEST(Dockerfile, ThatCannotBeBuiltSaysWhereAndWhy) {
  for (const auto& [file, message] : std::map<std::string, std::string>{
           {"", "it has no FROM"},
           {"RUN a", "line 1, RUN: FROM must come first"},
           {"FROM a\n\nFROM b", "line 3, FROM: a build has only one stage"},
           {"FROM a\nCOPY --from=b c d", "--from is not supported"},
           {"FROM a\nRUN --mount=type=cache b", "--mount is not supported"},
           {"FROM a\nRUN <<EOF\nb\nEOF", "line 2, RUN: here-documents"},
           {"FROM a\nRUN cat <<'EOF' >b\nEOF", "line 2, RUN: here-documents"},
           {"FROM a\nADD b.tar.gz /", "can't fetch or unpack"},
           {"FROM a\nCOPY b", "a source and a destination"},
           {"FROM a\nENV A=\"b", "never closed"},
           {"FROM a\nHEALTHCHECK CMD", "needs CMD and a command"},
           {"FROM a\nONBUILD RUN b", "doesn't know"},
           {"# escape=`\nFROM a", "only a backslash"}}) {
    EXPECT_THAT(ErrorOf(Translated(file)), testing::HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf(Translated("FROM a", {{"TYPO", ""}})), testing::HasSubstr("no ARG TYPO"));
}

TEST(BuildContext, PacksWhatIsNotIgnoredAndNamesItByItsContents) {
  const TemporaryDirectory top = Must(TemporaryDirectory::Create());
  const std::string root = top.path() + "/[context]";
  const auto run = [&](std::vector<std::string> argv) {
    ramet::Command command;
    command.argv = std::move(argv);
    return Must(RunProgram(command, After(std::chrono::seconds(60))));
  };
  Must(MakeDirectories(root + "/src/cache"));
  for (const char* name : {"a.txt", "src/b.txt", "src/b.log", "src/cache/c", "src/cache/keep"})
    Must(WriteFile(Cat(root, '/', name), name));
  Must(WriteFile(root + "/.dockerignore",
                 "# Comment\r\n**/*.log\r\n/src/cache/\r\n!src/*/keep\r\n.*"));
  std::filesystem::create_symlink("..", root + "/out");
  BuildContext context = Must(BuildContext::Open(root));
  const auto listed = [&](const char* source) {
    Must(context.Pack(Must(context.Add(source)), top.path() + "/tar"));
    return run({"tar", "-tf", top.path() + "/tar"});
  };
  EXPECT_EQ(listed("."), "./\na.txt\nout\nsrc/\nsrc/b.txt\nsrc/cache/keep\n");
  EXPECT_EQ(listed("*.txt"), "a.txt\n");
  EXPECT_EQ(listed("./s*/*.txt"), "src/b.txt\n");
  EXPECT_THAT(ErrorOf(context.Add("out")), testing::HasSubstr("leads outside"));
  EXPECT_THAT(ErrorOf(context.Add("src/b.log")), testing::HasSubstr(".dockerignore leaves it out"));

  const std::string before = Must(context.Add("src"));
  run({"touch", "-d", "2001-01-01", root + "/src/b.txt"});
  EXPECT_EQ(Must(context.Add("src")), before);
  Must(WriteFile(root + "/src/b.txt", "src/B.txt"));
  EXPECT_NE(Must(context.Add("src")), before);
  EXPECT_THAT(ErrorOf(context.Pack(before, top.path() + "/tar")), testing::HasSubstr("changed"));
}

}  // namespace
}  // namespace ramet::cli
