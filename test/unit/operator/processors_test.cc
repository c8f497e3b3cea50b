// Placement among nodes whose CPUs differ.

#include "lib/cpu/features.h"
#include "test/unit/operator/test_cluster.h"

namespace ramet::op {
namespace {

constexpr uint32_t kAvx512 = 1 << 16;
constexpr int64_t kMostRoom = int64_t{64} << 30;

husk::Processor Cpu(uint32_t features = kAvx512, uint32_t khz = 2'000'000,
                    const char* vendor = "GenuineIntel") {
  husk::Processor processor;
  processor.set_vendor(vendor);
  processor.mutable_features()->Resize(cpu::kWords, 0);
  processor.set_features(cpu::kLeaf7Ebx, features);
  processor.set_tsc_khz(khz);
  processor.set_least_tsc_khz(khz);
  processor.set_most_tsc_khz(khz);
  return processor;
}

// The first node has the sandbox "source" and its Branch "saved", and no more room. The second has
// the most room, and a poorer CPU.
void MixedCluster(TestCluster& c) {
  c.husk(1).SetProcessor(Cpu());
  c.FromImage("source");
  c.BranchOf("source", "saved");
  c.husk(1).SetAvailable(0);
  c.AddNode().SetProcessor(Cpu(0));
  c.husk(2).SetAvailable(kMostRoom);
}

const Scenario kProcessorScenarios[] = {
    {"StartsAnImageAnywhere",
     [](TestCluster& c) {
       MixedCluster(c);
       c.FromImage("it");
     },
     "Running Running", "node-2"},
    {"TakesABranchPastANodeThatWouldRefuseIt",
     [](TestCluster& c) {
       MixedCluster(c);
       c.AddNode().SetProcessor(Cpu());
       c.From("Branch", "saved", "it");
       EXPECT_THAT(c.husk(2).branches, IsEmpty());
     },
     "Running Running", "node-3"},
    {"AndAForkToo",
     [](TestCluster& c) {
       MixedCluster(c);
       c.AddNode().SetProcessor(Cpu());
       c.From("Sandbox", "source", "it");
     },
     "Running Running", "node-3"},
    {"WaitsForRoomAndNamesWhatEachCpuLacks",
     [](TestCluster& c) {
       MixedCluster(c);
       c.AddNode().SetProcessor(Cpu(kAvx512, 2'200'000));
       c.AddNode().SetProcessor(Cpu(kAvx512, 2'000'000, "AuthenticAMD"));
       c.From("Branch", "saved", "it");
       EXPECT_THAT(c.Message("it"), HasSubstr("lacks TSC scaling from its 2200000 kHz"));
       EXPECT_THAT(c.Message("it"), HasSubstr("its CPU is by AuthenticAMD"));
     },
     "Pending NoCapacity", "its CPU lacks avx512f."},
    {"FailsIfNoNodeCouldEverRunIt",
     [](TestCluster& c) {
       MixedCluster(c);
       c.husk(1).SetProcessor(Cpu(0));
       c.From("Branch", "saved", "it");
     },
     "Failed SnapshotIncompatible Stalled", "On 2 nodes: its CPU lacks avx512f."},
    {"LeavesItToAHuskThatDoesNotSay",
     [](TestCluster& c) {
       MixedCluster(c);
       c.husk(2).SetProcessor({});
       c.From("Branch", "saved", "it");
     },
     "Running Running", "node-2"},
    {"DrainsOnlyToANodeThatCanRunIt",
     [](TestCluster& c) {
       c.husk(1).SetProcessor(Cpu());
       c.FromImage("it");
       c.AddNode().SetProcessor(Cpu(0));
       c.Drain(1);
       EXPECT_THAT(c.Message("it"), HasSubstr("its CPU lacks avx512f"));
       EXPECT_EQ(c.husk(1).calls["Suspend"], 0);
       c.AddNode().SetProcessor(Cpu());
       Sleep(std::chrono::seconds(20));
     },
     "Running Running", "node-3"},
    {"KeepsAPoolsMembersOffANodeThatWouldRefuseThem",
     [](TestCluster& c) {
       c.husk(1).SetProcessor(Cpu());
       c.PoolOf(1, "it");
       c.AddNode().SetProcessor(Cpu(0));
       c.Edit("it", R"("replicas": 4)");
       EXPECT_EQ(c.husk(1).pools.at(c.Uid("it")).wanted(), 4);
       EXPECT_THAT(c.husk(2).pools, IsEmpty());
     },
     "Serving"},
};
INSTANTIATE_TEST_SUITE_P(Processors, Reconciler, testing::ValuesIn(kProcessorScenarios),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ramet::op
