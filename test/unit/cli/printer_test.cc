// How diffs are shown.
#include "cli/changes/printer.h"

#include <nlohmann/json.hpp>

#include "lib/http/base64.h"
#include "test/unit/results.h"

namespace ramet::cli {
namespace {

class Printers : public testing::Test {
 protected:
  std::string Show(const std::unique_ptr<Printer>& printer, const std::vector<kube::Json>& events) {
    for (const kube::Json& event : events) Must(printer->Take(event));
    Must(printer->Finish());
    return std::exchange(printed_, {});
  }

  std::string printed_;
  const Print print_ = [this](std::string_view text) {
    printed_ += text;
    return Result<>();
  };
  const std::vector<kube::Json> changes_{
      {{"change",
        {{"path", "/é"}, {"status", "modified"}, {"addedLines", 96}, {"removedLines", 1}}}},
      {{"change",
        {{"path", "/?"},
         {"pathBase64", http::EncodeBase64("/\033\xff")},
         {"status", "added"},
         {"binary", true},
         {"after", {{"size", 7}}}}}}};
};

TEST_F(Printers, NamesAreEscapedInEveryForm) {
  EXPECT_EQ(Show(NamePrinter(print_, true), changes_), "M\t/é\nA\t\"/\\033\\377\"\n");
  EXPECT_EQ(Show(StatPrinter(print_, {}), changes_),
            " /é          | 97 ++++++++++++++++++++++++-\n"
            " \"/\\033\\377\" | Bin 0 -> 7 bytes\n"
            " 2 paths changed, 96 insertions(+), 1 deletion(-)\n");
  EXPECT_EQ(Must(kube::ParseJson(Show(DocumentPrinter(print_, "json"), changes_)))["changes"][1],
            changes_[1]["change"]);
  EXPECT_TRUE(
      Must(kube::ParseJson(Show(DocumentPrinter(print_, "json"), {})))["changes"].is_array());
}

TEST_F(Printers, APatchIsExactInAPipeAndHarmlessOnATerminal) {
  const std::vector<kube::Json> parts{{{"patch", http::EncodeBase64("--- a\n@@ -1 +1 @@\n-\033")}},
                                      {{"patch", http::EncodeBase64("[2J\n+b\n")}}};
  EXPECT_EQ(Show(PatchPrinter(print_, {}, false), parts), "--- a\n@@ -1 +1 @@\n-\033[2J\n+b\n");
  EXPECT_EQ(Show(PatchPrinter(print_, {.colour = true, .terminal = true}, false), parts),
            "\033[1m--- a\033[m\n\033[36m@@ -1 +1 @@\033[m\n\033[31m-\\033[2J\033[m\n"
            "\033[32m+b\033[m\n");
}

}  // namespace
}  // namespace ramet::cli
