// The reconciler of TemplateBuilds, and their cache.

#include <nlohmann/json.hpp>

#include "operator/gateway/e2b/templates.h"
#include "test/unit/operator/test_cluster.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

constexpr auto kBuildTime = 20s;

// Each word is a RUN step, or with a final "!" one that skips the cache.
std::string RunSteps(std::initializer_list<std::string> programs) {
  kube::Json steps = kube::Json::array();
  for (const std::string& program : programs) {
    steps.push_back(
        {{"run", {program.substr(0, program.find('!'))}}, {"noCache", program.ends_with('!')}});
  }
  return R"("steps": )" + kube::Serialize(steps);
}

void BuildWith(TestCluster& c, const std::string& name, const std::string& fields) {
  c.Create(kBuilds, name, Cat(R"({"spec": {"source": {"image": "busybox"}, )", fields, "}}"));
  Sleep(kBuildTime);
}

std::string ResultOf(TestCluster& c, const std::string& name) {
  return c.husk().guests->HistoryOf(c.Uid(c.Field(name, "/status/branch")));
}

const Scenario kBuildScenarios[] = {
    {"SavesEachStepAndEndsItsBuilder",
     [](TestCluster& c) {
       BuildWith(c, "it", RunSteps({"a", "b"}));
       EXPECT_EQ(ResultOf(c, "it"), "ab");
       EXPECT_EQ(c.Names(kBranches).size(), 2);
       EXPECT_THAT(c.Names(kSandboxes), IsEmpty());
       EXPECT_THAT(
           c.Field("it", "/status/log"),
           testing::ContainsRegex(R"("Step 1 of 2, RUN a".*"text":"a".*"Step 2 of 2, RUN b")"));
       c.From("Build", "it", "user");
       EXPECT_EQ(c.husk().guests->HistoryOf(c.Uid("user")), "ab");
     },
     "Saved"},
    {"RunsOnlyWhatHasChanged",
     [](TestCluster& c) {
       BuildWith(c, "first", RunSteps({"a", "b"}));
       BuildWith(c, "same", RunSteps({"a", "b"}));
       BuildWith(c, "it", RunSteps({"a", "c"}));
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "b", "c"));
       EXPECT_EQ(c.husk().calls["Start"], 2);
       EXPECT_EQ(ResultOf(c, "same"), "ab");
       EXPECT_EQ(ResultOf(c, "it"), "ac");
     },
     "Saved"},
    {"SharesNothingWithOneOfAnotherSizeOrNetwork",
     [](TestCluster& c) {
       BuildWith(c, "first", RunSteps({"a"}));
       BuildWith(c, "large", RunSteps({"a"}) + R"(, "resources": {"memory": "1Gi"})");
       BuildWith(c, "it", RunSteps({"a"}) + R"(, "network": {"egress": [{"host": "*"}]})");
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "a", "a"));
     },
     "Saved"},
    {"DoesNotBuildOnWhatAFreshStepHasReplaced",
     [](TestCluster& c) {
       BuildWith(c, "first", RunSteps({"a", "b", "c"}));
       BuildWith(c, "fresh", RunSteps({"a", "b!"}));
       BuildWith(c, "it", RunSteps({"a", "b", "c"}));
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "b", "c", "b", "c"));
     },
     "Saved"},
    {"FailsWithItsStepAndOutputAndKeepsItsEarlierResult",
     [](TestCluster& c) {
       BuildWith(c, "it", RunSteps({"a"}));
       c.Edit("it", RunSteps({"a", "fail", "b"}));
       Sleep(10 * kBuildTime);
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "fail"));
       EXPECT_EQ(ResultOf(c, "it"), "a");
       EXPECT_THAT(c.Names(kSandboxes), IsEmpty());
     },
     "BuildFailed Stalled",
     "Step 2 of 3, RUN fail, failed: it exited with code 1. Its output ends:\nfail"},
    {"FailsWithItsImage",
     [](TestCluster& c) {
       c.husk().failures["Boot"] = Failure::IMAGE_PULL_FAILED;
       BuildWith(c, "it", RunSteps({"a"}));
     },
     "BuildFailed Stalled", "could not be pulled"},
    {"WaitsForRoom",
     [](TestCluster& c) {
       c.husk().SetAvailable(0);
       BuildWith(c, "it", RunSteps({"a"}));
       EXPECT_EQ(c.State("it"), "NoCapacity");
       c.husk().SetAvailable(int64_t{8} << 30);
       Sleep(kBuildTime);
     },
     "Saved"},
    {"WaitsOutAFullDiskWithoutTakingAStepTwice",
     [](TestCluster& c) {
       c.husk().failures["Save"] = Failure::DISK_FULL;
       BuildWith(c, "it", RunSteps({"a", "b"}));
       EXPECT_EQ(c.State("it"), "DiskFull");
       c.husk().failures.clear();
       Sleep(10 * kBuildTime);
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "b"));
     },
     "Saved"},
    {"WaitsForItsUpload",
     [](TestCluster& c) {
       BuildWith(c, "it",
                 R"("steps": [{"copy": {"upload": "u", "source": ".", "destination": "/"}}])");
       EXPECT_EQ(c.State("it"), "AwaitingUpload");
       c.husk().guests->upload = "files";
       Sleep(kBuildTime);
       EXPECT_EQ(ResultOf(c, "it"), "files");
     },
     "Saved"},
    {"GoesOnFromItsLastStepAfterItsNodeReboots",
     [](TestCluster& c) {
       BuildWith(c, "it", RunSteps({"a", "hang"}));
       c.husk().Reboot();
       Sleep(5 * kBuildTime);
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "hang", "hang"));
     },
     "Building", "Step 2 of 2"},
    {"IsBuiltAgainIfItsBranchGoes",
     [](TestCluster& c) {
       BuildWith(c, "it", RunSteps({"a", "b"}));
       c.Delete(kBranches, c.Field("it", "/status/branch"));
       Sleep(kBuildTime);
       EXPECT_THAT(c.husk().guests->ran, ElementsAre("a", "b", "b"));
       EXPECT_EQ(ResultOf(c, "it"), "ab");
     },
     "Saved"},
    {"RestartsItsBuilderForMoreProcessorsThanItsSourceHas",
     [](TestCluster& c) {
       BuildWith(c, "base", RunSteps({"a"}));
       c.Create(kBuilds, "it", R"({"spec": {"source": {"fromBuild": {"name": "base"}},
                                            "resources": {"cpu": 2}}})");
       Sleep(kBuildTime);
       EXPECT_EQ(c.Field(c.Field("it", "/status/branch"), "/status/resources/cpu"), "2");
     },
     "Saved"},
    {"GivesEachNewResultToItsPool",
     [](TestCluster& c) {
       c.Create(kPools, "it",
                R"({"spec": {"replicas": 1, "template": {"fromBuild": {"name": "b"}}}})");
       BuildWith(c, "b", RunSteps({"a"}));
       EXPECT_EQ(ResultOf(c, "it"), "a");
       c.Edit("b", RunSteps({"a", "b"}));
       Sleep(kBuildTime);
       EXPECT_EQ(ResultOf(c, "it"), "ab");
     },
     "Serving"},
    {"KeepsItsResultWhenItsCacheAges",
     [](TestCluster& c) {
       BuildWith(c, "it", RunSteps({"a", "b"}));
       c.Skip(167h);
       EXPECT_EQ(c.Names(kBranches).size(), 2);
       c.Skip(2h);
       Sleep(1min);
       EXPECT_THAT(c.Names(kBranches), ElementsAre(c.Field("it", "/status/branch")));
     },
     "Saved"},
    {"LosesItsLeastRecentlyUsedStepsWhenTheyAreTooLarge",
     [](TestCluster& c) {
       c.husk().branch_added_bytes = uint64_t{30} << 30;
       BuildWith(c, "old", RunSteps({"a"}));
       BuildWith(c, "new", RunSteps({"b"}));
       const std::string kept = c.Field("old", "/status/branch");
       c.Skip(2min);
       BuildWith(c, "again", RunSteps({"a"}));
       for (const char* name : {"old", "new", "again"}) c.Delete(name);
       c.Skip(30min);
       Sleep(1min);
       EXPECT_THAT(c.Names(kBranches), ElementsAre(kept));
     },
     "Gone"},
};

INSTANTIATE_TEST_SUITE_P(Builds, Reconciler, testing::ValuesIn(kBuildScenarios),
                         testing::PrintToStringParamName());

TEST(Builds, TakeEachStepOnceWhereverTheOperatorDies) {
  for (int call = 1;; ++call) {
    TestCluster c;
    c.KillOperatorAtCall(call);
    BuildWith(c, "it", RunSteps({"a", "b"}));
    if (!c.operator_is_dead()) {
      EXPECT_GT(call, 20);
      return;
    }
    c.RestartOperator();
    Sleep(3 * kBuildTime);
    ASSERT_EQ(c.State("it"), "Saved") << call;
    ASSERT_THAT(c.husk().guests->ran, ElementsAre("a", "b")) << call;
    ASSERT_EQ(ResultOf(c, "it"), "ab") << call;
    BuildWith(c, "next", RunSteps({"a", "c"}));
    ASSERT_EQ(ResultOf(c, "next"), "ac") << call;
  }
}

TEST(Builds, TakeE2bsSteps) {
  const auto parse = [](const char* steps) {
    return e2b::ParseRecipe(
        Must(kube::ParseJson(Cat(R"({"fromImage": "a", "steps": [)", steps, "]}"))));
  };
  const Recipe recipe = Must(parse(R"(
      {"type": "COPY", "args": ["a", "/b", "", ""], "filesHash": "h"},
      {"type": "USER", "args": ["app", "true"]},
      {"type": "COPY", "args": ["a", "/b", "", "0600"], "filesHash": "h", "force": true},
      {"type": "ENV", "args": ["A", "c:\\\\$B \\$C"]})"));
  EXPECT_EQ(recipe.steps[0].copy.value().owner, "user");
  EXPECT_TRUE(recipe.steps[1].sudo && recipe.steps[2].no_cache);
  EXPECT_EQ(recipe.steps[2].copy.value().owner, "app");
  EXPECT_EQ(recipe.steps[3].env.at(0).value, R"(c:\\\$B \$C)");
  EXPECT_THAT(ErrorOf(parse(R"({"type": "ENV", "args": ["A"]})")), HasSubstr("step 1: its args"));
  EXPECT_THAT(ErrorOf(parse(R"({"type": "MAKE", "args": ["A"]})")), HasSubstr("not MAKE"));
}

}  // namespace
}  // namespace ramet::op
