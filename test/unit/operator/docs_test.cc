// Holds docs/conditions.md and docs/lifecycle.md to the code's tables.

#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/file.h"
#include "lib/base/text.h"
#include "operator/api/sandbox.h"
#include "operator/branch/lifecycle.h"
#include "operator/build/context.h"
#include "operator/pool/lifecycle.h"
#include "operator/sandbox/lifecycle.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

using Words = std::set<std::string>;
using TableRow = std::vector<std::string>;

// The cells of each row that begins with a name in backticks, under that heading.
std::vector<TableRow> RowsUnder(const char* page, const std::string& heading) {
  const std::string text = Must(ReadFile(Cat(RAMET_DOCS, "/", page)));
  std::vector<TableRow> rows;
  bool inside = false;
  for (const std::string_view line : Split(text, '\n')) {
    if (line.starts_with("## ")) inside = line.substr(3) == heading;
    if (!inside || !line.starts_with("| `")) continue;
    const std::vector<std::string_view> cells = Split(line.substr(1), '|');
    rows.emplace_back(cells.begin(), cells.end());
  }
  return rows;
}

Words InBackticks(std::string_view cell) {
  Words words;
  const std::vector<std::string_view> pieces = Split(cell, '`');
  for (size_t i = 1; i < pieces.size(); i += 2) words.emplace(pieces[i]);
  return words;
}

Words DocumentedUnder(const std::string& heading) {
  Words names;
  for (const TableRow& row : RowsUnder("conditions.md", heading)) names.merge(InBackticks(row[0]));
  return names;
}

Words NamesWith(const Rules& rules, const std::set<Disposition>& dispositions) {
  Words names;
  for (const Rule& rule : rules.listed) {
    if (dispositions.contains(rule.disposition)) names.emplace(NameOf(rule.reason));
  }
  names.erase("");
  return names;
}

std::vector<Reason> AllReasons() {
  std::vector<Reason> reasons;
  for (int i = 0; i <= static_cast<int>(Reason::kBuilderWaiting); ++i)
    reasons.push_back(static_cast<Reason>(i));
  return reasons;
}

TEST(Docs, GiveEachOfASandboxesReasonsItsDisposition) {
  const Rules& rules = SandboxRules();
  EXPECT_EQ(DocumentedUnder("Ready"), NamesWith(rules, {Disposition::kReady}));
  EXPECT_EQ(DocumentedUnder("In progress"),
            NamesWith(rules, {Disposition::kProgress, Disposition::kRetry}));
  EXPECT_EQ(DocumentedUnder("Waiting"), NamesWith(rules, {Disposition::kWait}));
  EXPECT_EQ(DocumentedUnder("Stalled, but not final"), NamesWith(rules, {Disposition::kStalled}));
  EXPECT_EQ(DocumentedUnder("Failed"), NamesWith(rules, {Disposition::kFinal}));
}

TEST(Docs, GiveEachWaitItsDeadline) {
  std::map<std::string, std::set<int64_t>> documented, coded;
  for (const TableRow& row : RowsUnder("conditions.md", "Waiting")) {
    for (const std::string_view word : Split(row[1], ' ')) {
      if (const auto minutes = ParseDecimal(word))
        documented[*InBackticks(row[0]).begin()].insert(*minutes);
    }
  }
  for (const Rule& rule : SandboxRules().listed) {
    const std::string name(NameOf(rule.reason));
    if (rule.disposition == Disposition::kWait && !name.empty())
      coded[name].insert(rule.timeout.count());
  }
  EXPECT_EQ(documented, coded);
}

TEST(Docs, HaveEveryReasonAndNoOther) {
  Words documented, coded;
  for (const char* heading : {"Ready", "In progress", "Waiting", "Stalled, but not final", "Failed",
                              "Growth and restarts", "Branches", "Pools", "Builds"}) {
    documented.merge(DocumentedUnder(heading));
  }
  for (const Reason reason : AllReasons()) coded.emplace(NameOf(reason));
  coded.erase("");
  EXPECT_EQ(documented, coded);
  for (const auto& [heading, rules] :
       {std::pair("Branches", BranchRules()), {"Pools", PoolRules()}, {"Builds", BuildRules()}}) {
    Words mentioned;
    for (const TableRow& row : RowsUnder("conditions.md", heading))
      mentioned.merge(InBackticks(row[0] + row[1]));
    EXPECT_THAT(mentioned, testing::IsSupersetOf(
                               NamesWith(rules, {Disposition::kReady, Disposition::kProgress})));
  }
}

TEST(Docs, HaveEveryTransition) {
  const auto name_of = [](Phase phase) {
    Status status;
    status.phase = phase;
    return kube::StringAt(Encode(status), {"phase"});
  };
  std::vector<std::pair<Words, Words>> documented, coded;
  for (const TableRow& row : RowsUnder("lifecycle.md", "Phases"))
    documented.emplace_back(InBackticks(row[0]), InBackticks(row[1]));
  for (const Transition& transition : SandboxTransitions()) {
    coded.emplace_back(Words(), Words{name_of(transition.to)});
    for (const Phase phase : transition.from) coded.back().first.insert(name_of(phase));
  }
  EXPECT_EQ(documented, coded);
}

TEST(Rules, ListNoReasonTwiceAndOnlyWaitsHaveTimeouts) {
  for (const Rules& rules : {SandboxRules(), BranchRules(), PoolRules(), BuildRules()}) {
    for (const Rule& rule : rules.listed) {
      EXPECT_EQ(std::ranges::count(rules.listed, rule.reason, &Rule::reason), 1)
          << NameOf(rule.reason);
      EXPECT_TRUE(rule.disposition == Disposition::kWait || rule.timeout == 0min)
          << NameOf(rule.reason);
    }
  }
}

}  // namespace
}  // namespace ramet::op
