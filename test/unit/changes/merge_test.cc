// Conflicts, and that a guest gets all of a merge or none.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <csignal>

#include "test/unit/changes/rig.h"

namespace ramet::changes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Item kFolder{"", kDirectory};

Tree With(Tree tree, const Tree& changes) {
  for (const auto& [path, item] : changes) tree[path] = item;
  return tree;
}

TEST(Merge, SourcesAndTheTargetEachKeepTheirLinesAndAttributes) {
  const auto file = [](const char* text, mode_t mode = 0644, uid_t owner = 0) {
    return Tree{{"/f", {text, S_IFREG | mode, owner}}};
  };
  const Tree target = file("1\n2\nthree\n4\n5\n");
  const auto events =
      PlanMerge(file("1\n2\n3\n4\n5\n"), target,
                {file("one\n2\n3\n4\n5\n", 0700), file("1\n2\n3\n4\nfive\n", 0644, 9)});
  EXPECT_EQ(Target(target).Apply(events), file("one\n2\nthree\n4\nfive\n", 0700, 9));
}

TEST(Merge, AnyConflictKeepsAllFromBeingWritten) {
  const std::string binary(1, '\0');
  const Tree base{{"/bin", {binary}}, {"/gone", {"1"}}, {"/mode", {""}}, {"/text", {"1\n"}}};
  const Tree ours{{"/bin", {binary + "a"}},
                  {"/mode", {"", S_IFREG | 0600}},
                  {"/text", {"2\n"}},
                  {"/type", kFolder}};
  const Tree theirs{{"/bin", {binary + "b"}},        {"/fine", {"1"}},   {"/gone", {"2"}},
                    {"/mode", {"", S_IFREG | 0755}}, {"/text", {"3\n"}}, {"/type", {"x"}}};
  const std::vector<Event> events = PlanMerge(base, ours, {theirs});
  EXPECT_THAT(Listing(events),
              ElementsAre("! /bin", "! /gone", "! /mode", "! /text", "! /type", "A /fine"));
  EXPECT_EQ(Target(ours).Apply(events), ours);
  EXPECT_EQ(Target(ours).Apply(PlanMerge(base, ours, {theirs}, Merge::MARKERS)), ours);
  EXPECT_EQ(Target(ours).Apply(PlanMerge(base, ours, {theirs}, Merge::OURS)),
            With(ours, {{"/fine", {"1"}}}));
  EXPECT_EQ(Target(ours).Apply(PlanMerge(base, ours, {theirs}, Merge::THEIRS)), theirs);
}

TEST(Merge, NothingIsWrittenThroughADirectoryThatBecameALink) {
  const Tree base{{"/app", kFolder}, {"/etc", kFolder}, {"/etc/passwd", {"root\n"}}};
  const Tree linked = With(base, {{"/app", {"/etc", kLink}}});
  const Tree filled = With(base, {{"/app/passwd", {"evil\n"}}});
  EXPECT_THAT(Listing(PlanMerge(base, base, {linked, filled})), testing::Contains("! /app"));
  EXPECT_THAT(Listing(PlanMerge(base, base, {filled, linked})), testing::Contains("! /app"));
  EXPECT_EQ(Target(linked).Apply(PlanMerge(base, linked, {filled}, Merge::THEIRS)), filled);
  EXPECT_EQ(Target(filled).Apply(PlanMerge(base, filled, {linked}, Merge::THEIRS)), linked);
  // The link is outside what was chosen, so not even the source can overrule it.
  EXPECT_THAT(Listing(PlanMerge(base, linked, {filled}, Merge::THEIRS, {"/app/passwd"})),
              ElementsAre("! /app"));

  // Nor if it becomes one at the last moment.
  Target target(base);
  target.Stage(PlanMerge(base, base, {filled}));
  std::filesystem::remove(target.root() + "/app");
  std::filesystem::create_symlink("etc", target.root() + "/app");
  EXPECT_THAT(ErrorOf(target.Commit()), HasSubstr("/app/passwd: it changed during the merge"));
  EXPECT_EQ(target.Finish().at("/etc/passwd").data, "root\n");
}

TEST(Merge, ARemovedDirectoryStaysForWhatTheOtherSidePutInIt) {
  const Tree base{{"/d", kFolder}, {"/d/old", {"1"}}};
  const Tree grown = With(base, {{"/d/new", {"2"}}}), both{{"/d", kFolder}, {"/d/new", {"2"}}};
  EXPECT_EQ(Target(grown).Apply(PlanMerge(base, grown, {{}})), both);
  EXPECT_EQ(Target({}).Apply(PlanMerge(base, {}, {grown})), both);
}

TEST(Merge, HardLinksAndExtendedAttributesArrive) {
  const store::DiskState base = DiskOf({});
  Query query;
  query.mutable_merge();
  const store::DiskState source = Must(WithLayer(
      base, {{.path = "a", .data = "text", .extended = {{"trusted.x", "y"}}}, {"b", "a", 0644}}));
  Target target({});
  target.Apply(Must(RunOn({base, base, source}, query)));
  EXPECT_TRUE(std::filesystem::equivalent(target.root() + "/a", target.root() + "/b"));
  EXPECT_EQ(getxattr((target.root() + "/b").c_str(), "trusted.x", nullptr, 0), 1);
}

class Committing : public testing::Test {
 protected:
  const Tree before_{
      {"/a", {"1"}}, {"/dir", kFolder}, {"/dir/x", {"2"}}, {"/mode", {"3"}}, {"/turns", {"4"}}};
  const Tree after_{{"/a", {"one"}},
                    {"/mode", {"3", S_IFREG | 04755, 5}},
                    {"/turns", kFolder},
                    {"/turns/in", {"5"}},
                    {"/z", {"6"}}};
  const std::vector<Event> events_ = PlanMerge(before_, before_, {after_});
};

TEST_F(Committing, WhatTheGuestHasWrittenMeanwhileIsNeverLost) {
  // The last step, one that is checked first, and one in a directory that was to go.
  for (const std::string path : {"/z", "/a", "/dir/y"}) {
    Target target(before_);
    target.Stage(events_);
    Must(WriteFile(target.root() + path, "the guest's", 0644));
    EXPECT_THAT(ErrorOf(target.Commit()), HasSubstr("it changed during the merge"));
    EXPECT_EQ(target.Finish(), With(before_, {{path, {"the guest's"}}}));
  }
}

TEST_F(Committing, AFileThatIsOpenOrMappedForWritingIsRefusedByNameUnlessForced) {
  Target target(before_);
  target.Stage(events_);
  const std::string refusal = Cat("/a: changes_test (pid ", getpid(), ") has it open for writing");
  const Fd reader = Must(Open(target.root() + "/dir/x", O_RDONLY));
  Fd writer = Must(Open(target.root() + "/a", O_RDWR));
  EXPECT_THAT(ErrorOf(target.Commit()), HasSubstr(refusal));
  void* mapped = mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, writer.get(), 0);
  writer = Fd();
  EXPECT_THAT(ErrorOf(target.Commit()), HasSubstr(refusal));
  Must(target.Commit(/*force=*/true));
  munmap(mapped, 1);
  EXPECT_EQ(target.Finish(), after_);
}

// Kills a Commit before its Nth system call, counted from when it has put its list in force.
// Returns false if it has ended by then.
bool CommitAndDie(const Target& target, int calls) {
  const pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    raise(SIGSTOP);
    _exit(target.Commit() ? 0 : 1);
  }
  const std::string undo = target.root() + "/.ramet-merge/undo";
  int status = 0;
  for (int stops = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status);) {
    if (stops > 0 || std::filesystem::exists(undo)) ++stops;
    stops > 2 * calls ? kill(child, SIGKILL) : ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
  }
  return WIFSIGNALED(status);
}

TEST_F(Committing, AMachineThatStopsAtAnyPointHasAllOrNothingAfterItsBoot) {
  int undone = 0;
  for (int calls = 0, died = true; died; calls += 2) {
    Target target(before_);
    target.Stage(events_);
    died = CommitAndDie(target, calls);
    Must(guest::UndoUnfinishedMerge(target.root()));
    const Tree found = target.Finish();
    undone += found == before_;
    ASSERT_TRUE(found == after_ || (died && found == before_)) << "after " << calls << " calls";
  }
  EXPECT_GT(undone, 10);
}

}  // namespace
}  // namespace ramet::changes
