// What a comparison finds and what it leaves out, on sound disks and on damaged ones.
#include "shim/store/changes/suspects.h"
#include "test/unit/changes/rig.h"

namespace ramet::changes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

InodeNumber NumberAt(Ext4& ext4, const std::string& path) {
  if (path == "/") return kRootInode;
  const std::vector<Ext4::Entry> entries = Must(ext4.List(NumberAt(ext4, paths::Parent(path))));
  return std::ranges::find(entries, path.substr(path.rfind('/') + 1), &Ext4::Entry::name)->inode;
}

// Where the first block of a file or a directory has `text`.
uint64_t OffsetOf(const store::DiskState& disk, const std::string& path, const std::string& text) {
  const std::unique_ptr<Ext4> ext4 = Must(Ext4::Open("disk", disk));
  const uint64_t block = Must(ext4->AllocationOf(NumberAt(*ext4, path))).data.at(0).blocks.start;
  return block * kBlockBytes + Must(ext4->Read({block, block + 1})).find(text);
}

std::string PatchBetween(const Tree& before, const Tree& after) {
  const store::DiskState disk = DiskOf(before);
  Query query;
  query.set_detail(Query::PATCH);
  std::string patch;
  for (const Event& event : Must(RunOn({disk, Must(Edited(disk, before, after))}, query))) {
    patch += event.patch();
  }
  return patch;
}

TEST(Diff, AWriteThatLeavesTheInodeAsItWasIsFoundUnderEachOfItsNames) {
  const store::DiskState before = Must(WithLayer(
      {}, {{"a/b/file", "old text"}, {"other", "old text"}, {"z/twin", "a/b/file", 0644}}));
  const store::DiskState after = Must(Poked(before, OffsetOf(before, "/a/b/file", "old"), "new"));
  EXPECT_THAT(Listing(Must(RunOn({before, after}, {}))), ElementsAre("M /a/b/file", "M /z/twin"));
}

TEST(Diff, AFileThatIsWrittenAsItWasOrOnlyTouchedIsNotListed) {
  const store::DiskState before = Must(WithLayer({}, {{"file", "text"}}));
  const store::DiskState after =
      Must(WithLayer(before, {{.path = "file", .data = "text", .modified = 1234}}));
  EXPECT_THAT(Listing(Must(RunOn({before, after}, {}))), IsEmpty());
}

TEST(Diff, OnlyTheWayToAChangeIsSuspect) {
  std::vector<unpack::Member> members;
  for (int i = 0; i < 2000; ++i) members.push_back({Cat("top/", i / 50, "/", i), "text"});
  const store::DiskState disk = Must(WithLayer({}, members));
  const auto before = Must(Ext4::Open("before", disk));
  const auto after = Must(Ext4::Open("after", Must(WithLayer(disk, {{"top/7/351", "more"}}))));
  const Suspects suspects = Must(Suspects::Find(*before, *after));
  int count = 0;
  for (InodeNumber inode = 1; inode <= after->inodes(); ++inode) count += suspects.Has(inode);
  EXPECT_TRUE(suspects.Has(NumberAt(*after, "/top/7")));
  // The three directories, and the file's old inode and its new one.
  EXPECT_LE(count, 5);
}

TEST(Diff, ChosenPathsAndIdentitiesBoundIt) {
  const store::DiskState before = DiskOf({{"/etc", {"", kDirectory}}, {"/app", {"", kDirectory}}});
  const store::DiskState after = Must(WithLayer(before, {{"app/a", "1"},
                                                         {"app/key", "1"},
                                                         {"apple", "1"},
                                                         {"etc/machine-id", "1"},
                                                         {".ramet-merge/0.new", "1"},
                                                         {".ramet-profile", "1"}}));
  Query query;
  query.add_left_out("/app/key");
  EXPECT_THAT(Listing(Must(RunOn({before, after}, query))), ElementsAre("A /app/a", "A /apple"));
  query.add_paths("/app");
  EXPECT_THAT(Listing(Must(RunOn({before, after}, query))), ElementsAre("A /app/a"));
}

TEST(Diff, ExtendedAttributesAndDevicesCount) {
  const auto disk = [](const char* value, dev_t device) {
    return Must(WithLayer({}, {{.path = "file", .extended = {{"user.a", value}}},
                               {.path = "node", .mode = S_IFCHR | 0600, .device = device}}));
  };
  EXPECT_THAT(Listing(Must(RunOn({disk("1", 1), disk("1", 1)}, {}))), IsEmpty());
  EXPECT_THAT(Listing(Must(RunOn({disk("1", 1), disk("2", 2)}, {}))),
              ElementsAre("M /file", "M /node"));
}

TEST(Diff, ThePatchRemarksOnWhatGitHasNoWordsFor) {
  EXPECT_EQ(PatchBetween({{"/a\033", {"x\n"}}},
                         {{"/a\033", {"x\n", S_IFREG | 0600, 7}}, {"/d", {"", kDirectory}}}),
            "# \"/a\\033\": file 644 0:0 -> file 600 7:0\n# /d: nothing -> directory 755 0:0\n");
}

TEST(Diff, ALargeFileIsNotTakenApart) {
  std::string large(kMaxTextBytes + 1, 'x');
  const Tree before{{"/large", {large}}};
  large.back() = 'y';
  EXPECT_THAT(PatchBetween(before, {{"/large", {large}}}),
              HasSubstr("Binary files a/large and b/large differ"));
}

TEST(Diff, DamageIsAnErrorThatNamesTheSide) {
  const store::DiskState sound =
      Must(WithLayer({}, {{"dir/name/file", "text"}, {"dir/nami", "x"}}));
  const uint64_t name = OffsetOf(sound, "/dir", "name");
  const auto with = [&](uint64_t offset, std::string_view bytes) {
    return ErrorOf(RunOn({DiskOf({}), Must(Poked(sound, offset, bytes))}, {}));
  };
  const std::string corrupt = "the file system of 1 is corrupt: ";
  EXPECT_THAT(with(name, "../x"), HasSubstr(corrupt + "a name is empty, or has a slash"));
  EXPECT_THAT(with(name, "nami"), HasSubstr(corrupt + "a directory has one name twice"));
  EXPECT_THAT(with(name - 8, "\2"), HasSubstr(corrupt + "a directory is in two places"));
  EXPECT_THAT(with(name - 8, "\xff\xff\xff"), HasSubstr(corrupt + "a name leads to inode"));
  EXPECT_THAT(with(1024, std::string(200, '\xff')), HasSubstr(corrupt + "its superblock"));
}

TEST(Paths, AreCleanedOrRefused) {
  EXPECT_EQ(Must(paths::Clean("//a/./b/")), "/a/b");
  EXPECT_EQ(Must(paths::Clean("/.")), "/");
  EXPECT_THAT(ErrorOf(paths::Clean("a")), HasSubstr("must begin with /"));
  EXPECT_THAT(ErrorOf(paths::Clean("/a/../b")), HasSubstr("has .."));
}

TEST(Paths, NothingThatATerminalActsOnIsShown) {
  EXPECT_EQ(paths::Quote("/a b/é世"), "/a b/é世");
  EXPECT_EQ(paths::Quote("/\n\"\033[2J\xff"), R"("/\n\"\033[2J\377")");
  EXPECT_EQ(paths::Quote("\xc2\x9b\xe2\x80\xae\xc0\xaf"), R"("\302\233\342\200\256\300\257")");
  EXPECT_EQ(paths::Defuse("\ta\\\r\033\n"), "\ta\\\\r\\033\n");
}

}  // namespace
}  // namespace ramet::changes
