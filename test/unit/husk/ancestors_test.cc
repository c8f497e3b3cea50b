// The instants that forks descend from, and what the husk lets a differ ask for.
#include <sys/stat.h>

#include "shim/husk/changes/compare.h"
#include "shim/husk/sandbox/bundle.h"
#include "shim/store/memfd.h"
#include "test/unit/husk/simulated_node.h"

namespace ramet::husk {
namespace {

// Its first guest is "guest".
class Family : public testing::Test {
 protected:
  Ref RefTo(const std::string& id) const { return WithId(node_.ref, id); }
  Lineage LineageOf(const std::string& id) const {
    return node_.machine.husk()->node->Find(RefTo(id))->lineage();
  }

  void ForkOff(const std::string& source, const std::string& id) {
    CaptureRequest capture;
    *capture.mutable_ref() = RefTo(id);
    capture.set_source(source);
    StartRequest start = SimulatedNode::StartOf(RefTo(id));
    start.set_fork_point(id);
    ReleaseRequest release;
    *release.mutable_ref() = RefTo(id);
    node_.Send([&](NodeControl& husk) {
      Must(husk.Capture(capture, {}));
      Must(husk.Start(start, {}));
      Must(husk.Release(release, {}));
    });
    node_.Settle();
  }

  void End(const std::string& id) {
    node_.Send([&](NodeControl& husk) { Must(husk.Delete(RefTo(id), {})); });
    node_.Settle();
  }

  std::shared_ptr<Ancestor> Common(const std::string& first, const std::string& second) const {
    return CommonAncestor({first, LineageOf(first)}, {second, LineageOf(second)});
  }

  SimulatedNode node_;
};

TEST_F(Family, AnInstantOutlivesItsSourceAndHusksAndGoesWithItsLastDescendant) {
  ForkOff("guest", "child");
  ForkOff("child", "grandchild");
  End("guest");
  End("child");
  node_.RestartHusk();
  std::vector<std::string> sources;
  for (const auto& ancestor : LineageOf("grandchild")) {
    sources.push_back(ancestor->instant().source());
    EXPECT_TRUE(HasOnlyDisks(*Must(ancestor->Disks())));
  }
  EXPECT_THAT(sources, testing::ElementsAre("child", "guest"));
  EXPECT_EQ(node_.captures, 2);
  EXPECT_EQ(node_.Timelines().size(), 1);
  End("grandchild");
  EXPECT_TRUE(node_.machine.keeper().empty());
}

TEST_F(Family, TheCommonInstantIsTheLatestThatBothDescendFrom) {
  ForkOff("guest", "elder");
  ForkOff("guest", "younger");
  ForkOff("younger", "niece");
  EXPECT_EQ(Common("elder", "guest"), LineageOf("elder")[0]);
  EXPECT_EQ(Common("guest", "niece"), LineageOf("younger")[0]);
  EXPECT_EQ(Common("niece", "younger"), LineageOf("niece")[0]);
  EXPECT_EQ(Common("younger", "niece"), LineageOf("niece")[0]);
  EXPECT_EQ(Common("niece", "elder"), LineageOf("elder")[0]);
  EXPECT_EQ(Common("elder", "niece"), LineageOf("elder")[0]);
  EXPECT_EQ(CommonAncestor({"stranger", {}}, {"niece", LineageOf("niece")}), nullptr);
}

// A disk over the first of these layers, with an extent in each other, as if it had been loaded.
Snapshot DiskOver(const std::vector<std::string>& ids) {
  Snapshot made;
  snapshot::Disk& disk = *made.state.add_disks();
  for (const std::string& id : ids) {
    if (!made.fds.empty()) disk.mutable_map()->add_layers(made.fds.size());
    snapshot::Layer& layer = *made.state.add_layers();
    layer.set_id(id);
    layer.set_fd(made.fds.size());
    made.fds.push_back(Must(store::MakeMemfd("layer", 0)));
    made.loaded.emplace_back();
  }
  return made;
}

TEST(Bundles, ShareLayersAndLeaveNoneBehind) {
  Snapshot guest = DiskOver({"image", "own"});
  const std::string alone = guest.state.SerializeAsString();
  const auto ancestor = std::make_shared<const Snapshot>(DiskOver({"shadowed", "image"}));
  Must(Bundle(guest, {ancestor}));
  EXPECT_EQ(guest.fds.size(), 3);
  Snapshot damaged = Must(CopyOf(guest));
  damaged.state.mutable_ancestors(0)->mutable_disks(0)->set_base(3);
  EXPECT_THAT(ErrorOf(Unbundle(damaged)), testing::HasSubstr("a layer that doesn't exist"));

  const std::vector<SnapshotRef> found = Must(Unbundle(guest));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0]->state.disks(0).SerializeAsString(),
            ancestor->state.disks(0).SerializeAsString());
  EXPECT_EQ(found[0]->state.layers(0).id(), "shadowed");
  EXPECT_EQ(guest.state.SerializeAsString(), alone);
  EXPECT_EQ(guest.fds.size(), 2);
}

TEST(Differs, CanWriteOnlyWithinTheChosenPaths) {
  changes::Job job;
  job.add_mounts()->set_path("/");
  job.mutable_query()->add_paths("/srv/app");
  job.mutable_query()->mutable_merge();
  const auto allows = [&](const char* root, const char* path, mode_t before, mode_t after) {
    changes::Event event;
    agent::Step& step = *event.mutable_piece()->mutable_step();
    step.set_root(root);
    step.set_path(path);
    step.mutable_before()->set_mode(before);
    step.mutable_after()->set_mode(after);
    return !!CheckEvent(job, event);
  };
  EXPECT_TRUE(allows("/", "srv/app/a", S_IFREG, S_IFLNK));
  EXPECT_TRUE(allows("/", "srv", 0, S_IFDIR));
  EXPECT_FALSE(allows("/", "srv", 0, S_IFLNK));
  EXPECT_FALSE(allows("/", "srv", S_IFDIR, S_IFDIR));
  EXPECT_FALSE(allows("/", "srv/apple", 0, S_IFREG));
  EXPECT_FALSE(allows("/", "srv/app/../../etc/passwd", 0, S_IFREG));
  EXPECT_FALSE(allows("/srv/app/link", "passwd", 0, S_IFREG));
  changes::Event staged, merged;
  staged.mutable_staged();
  merged.mutable_merged();
  EXPECT_FALSE(CheckEvent(job, staged));
  EXPECT_FALSE(CheckEvent(job, merged));
  job.mutable_query()->mutable_merge()->set_dry_run(true);
  EXPECT_FALSE(allows("/", "srv/app/a", 0, S_IFREG));
}

}  // namespace
}  // namespace ramet::husk
