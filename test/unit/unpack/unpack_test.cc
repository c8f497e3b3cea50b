// What the unpacker writes is read back by e2fsck and debugfs.
#include "shim/store/unpack/unpack.h"

#include <sys/sysmacros.h>

#include <random>

#include "test/unit/flat_disk.h"
#include "test/unit/unpack/tar.h"

namespace ramet::unpack {
namespace {

using store::DiskState;
using store::FlatDisk;
using store::kMiB;
using store::kPageBytes;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr mode_t kDirectory = S_IFDIR | 0755;
constexpr mode_t kSymbolic = S_IFLNK | 0777;
constexpr mode_t kHard = 0644;

Result<DiskState> Apply(const DiskState& below, Fd archive,
                        store::TreeSize limit = store::kMaxImageSize) {
  std::vector<Fd> archives;
  archives.push_back(std::move(archive));
  return Unpack(below, archives, Must(store::MakeTop("/tmp")), limit, [](uint64_t) {});
}

DiskState Stack(const std::vector<std::vector<Member>>& layers) {
  DiskState disk;
  for (const auto& layer : layers) {
    disk = Must(Apply(disk, Tar(layer)));
    FlatDisk(disk).Check();
  }
  return disk;
}

// The names in a directory, each followed by a space.
std::string Names(const FlatDisk& disk, const std::string& directory) {
  std::istringstream lines(disk.Ask("ls -p " + directory));
  std::string names;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    line.resize(line.rfind('/', line.size() - 2));
    const std::string name = line.substr(line.rfind('/') + 1);
    if (name != "." && name != ".." && name != "lost+found") names += name + ' ';
  }
  return names;
}

TEST(Unpack, KeepsEachKindOfFileWithItsAttributes) {
  const std::string far(200, 'x'), large(3000, 'v');
  const FlatDisk disk(Stack({{
      {"./", "", S_IFDIR | 0711},
      {"file",
       "text",
       S_IFREG | 04750,
       {{"user.a", "b"}, {"com.apple.x", "y"}},
       100000,
       5000000000},
      {"wide", "", S_IFREG | 0600, {{"user.large", large}, {"security.selinux", "label"}}},
      {"near", "file", kSymbolic},
      {"far", far, kSymbolic},
      {"same", "./file", kHard},
      {.path = "dev/disk", .mode = S_IFBLK | 0600, .device = makedev(259, 300)},
      {"dev/pipe", "", S_IFIFO | 0600},
      {"e\xcc\x81", "decomposed"},
      {"\xff", "no text"},
  }}));
  EXPECT_THAT(disk.Ask("stat /"), HasSubstr("0711"));
  EXPECT_THAT(disk.Ask("stat /same"),
              AllOf(HasSubstr("04750"), HasSubstr("Links: 2"), ContainsRegex("User: +100000"),
                    HasSubstr("user.a (1) = \"b\""), Not(HasSubstr("apple")), HasSubstr(" 2128")));
  EXPECT_THAT(disk.Ask("stat /wide"),
              AllOf(HasSubstr("user.large (3000)"), Not(HasSubstr("selinux"))));
  EXPECT_THAT(disk.Ask("stat /near"), HasSubstr("dest: \"file\""));
  EXPECT_EQ(disk.Ask("cat /far"), far);
  EXPECT_THAT(disk.Ask("stat /dev/disk"), HasSubstr("259:300"));
  EXPECT_THAT(disk.Ask("stat /dev/pipe"), HasSubstr("FIFO"));
  EXPECT_EQ(disk.Ask("cat /e\xcc\x81"), "decomposed");
  EXPECT_EQ(disk.Ask("cat /\xff"), "no text");
}

TEST(Unpack, AWhiteoutHidesOnlyWhatIsBelowItsLayer) {
  const FlatDisk disk(Stack({
      {{"gone/deep/file", "x", S_IFREG, {{"user.large", std::string(3000, 'v')}}},
       {"opaque/old"},
       {"opaque/both/old"},
       {"one", "linked"},
       {"two", "one", kHard},
       {"to-file/child"},
       {"to-directory"},
       {"labelled", "", kDirectory, {{"user.old", std::string(3000, 'v')}}}},
      {{".wh.gone"},
       {".wh.one"},
       {".wh.absent"},
       {"absent/.wh.too"},
       {"opaque/both/new"},
       {"opaque/.wh..wh..opq"},
       {"opaque/later"},
       {"own"},
       {".wh.own"},
       {".wh.lost+found"},
       {"to-file", "file"},
       {"to-directory", "", kDirectory},
       {"labelled", "", kDirectory, {{"user.new", "v"}}}},
  }));
  EXPECT_EQ(Names(disk, "/"), "labelled opaque own to-directory to-file two ");
  EXPECT_EQ(Names(disk, "/opaque"), "both later ");
  EXPECT_EQ(Names(disk, "/opaque/both"), "new ");
  EXPECT_EQ(disk.Ask("cat /two") + disk.Ask("cat /to-file"), "linkedfile");
  EXPECT_THAT(disk.Ask("stat /labelled"), AllOf(HasSubstr("user.new"), Not(HasSubstr("user.old"))));
}

TEST(Unpack, PathsFollowLinksAndStayInTheRoot) {
  const FlatDisk disk(Stack({
      {{"usr/lib", "", kDirectory},
       {"lib", "usr/lib", kSymbolic},
       {"usr/up", "../../../usr/" + std::string(100, '/') + "lib", kSymbolic},
       {"usr/absolute", "/usr/lib", kSymbolic}},
      {{"lib/a"},
       {"usr/up/b"},
       {"usr/absolute/c"},
       {"../../usr/lib/d"},
       {"/lib/e", "lib/a", kHard}},
  }));
  EXPECT_EQ(Names(disk, "/usr/lib"), "a b c d e ");
}

TEST(Unpack, RefusesWhatMakesNoTree) {
  const std::vector<std::pair<std::vector<Member>, std::string>> cases = {
      {{{"loop", "loop", kSymbolic}, {"loop/file"}}, "loop/file: too many levels"},
      {{{"file"}, {"file/below"}}, "file is not a directory"},
      {{{".", "/etc", kSymbolic}}, "its root is not a directory"},
      {{{"link", "absent", kHard}}, "doesn't exist"},
      {{{"a/b"}, {"link", "a", kHard}}, "hard link to a directory"},
      {{{std::string(256, 'n')}}, "more than 255 bytes"},
      {{{"link", std::string(4096, 'n'), kSymbolic}}, "1 to 4095 bytes"},
      {{{.path = "file", .owner = int64_t{1} << 32}}, "owner is out of range"},
      {{{"file", "", S_IFREG, {{"user.a", std::string(5000, 'v')}}}}, "user.a is too large"},
      {{{"a/b/c/d/e/f"}}, "more than 4 files"},
      {{{"a"}, {"a"}, {"a"}, {"a"}, {"a"}}, "more than 4 files"},
      {{{"zeros", std::string(2 * kMiB, '\0')}}, "larger than 1 MiB"},
  };
  for (const auto& [members, error] : cases) {
    EXPECT_THAT(ErrorOf(Apply({}, Tar(members), {kMiB, 4})), HasSubstr(error));
  }
  const DiskState half = Stack({{{"first", std::string(600'000, 'x')}}});
  EXPECT_THAT(ErrorOf(Apply(half, Tar({{"second", std::string(600'000, 'x')}}), {kMiB, 4})),
              HasSubstr("larger than 1 MiB"));
  Fd cut = Tar({{"file", std::string(100'000, 'x')}});
  ASSERT_EQ(ftruncate(cut.get(), 50'000), 0);
  EXPECT_THAT(ErrorOf(Apply({}, std::move(cut))), HasSubstr("not a whole tar archive"));
}

TEST(Unpack, AnArchiveMayEndAtItsLastFilesLastByte) {
  const auto cut_to = [](off_t bytes) {
    Fd archive = Tar({{"file", "text"}});
    EXPECT_EQ(ftruncate(archive.get(), bytes), 0);
    return Apply({}, std::move(archive));
  };
  EXPECT_EQ(FlatDisk(Must(cut_to(512 + 4))).Ask("cat /file"), "text");
  EXPECT_FALSE(cut_to(512 + 3));
  EXPECT_FALSE(cut_to(1024 + 100));
}

TEST(Unpack, GrowsForDataAndForFilesAndALayerTakesOnlyWhatItChanges) {
  std::vector<Member> many;
  for (int i = 0; i < 45000; ++i) many.push_back({Cat("flat/file-", i)});
  // Each other block is a hole, which takes a tree of extents that is two deep.
  std::string striped(3000 * kPageBytes, '\0');
  for (size_t at = 0; at < striped.size(); at += 2 * kPageBytes) striped[at] = 'x';
  const DiskState below =
      Stack({{{"large", std::string(140 * kMiB, 'x')}}, many, {{"striped", striped}}});
  store::Top top = Must(store::MakeTop("/tmp"));
  const Fd written = Must(Duplicate(top.read.get()));
  std::vector<Fd> archives;
  archives.push_back(Tar({{"small", "text"}}));
  const DiskState above =
      Must(Unpack(below, archives, std::move(top), store::kMaxImageSize, [](uint64_t) {}));
  EXPECT_LT(store::UsageOf(written).bytes, 20 * kPageBytes);
  const FlatDisk disk(above);
  EXPECT_THAT(disk.Check(), HasSubstr(" 45015/"));
  EXPECT_TRUE(disk.Ask("cat /striped") == striped);
  const DiskState emptied = Must(Apply(above, Tar({{".wh..wh..opq"}})));
  EXPECT_THAT(FlatDisk(emptied).Check(), HasSubstr(" 11/"));
}

TEST(Unpack, RandomLayersLeaveASoundFileSystem) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): failures must repeat.
  const auto path = [&] {
    std::string text;
    for (size_t depth = 1 + random() % 3; depth-- > 0;) {
      text += Cat('/', depth == 0 && random() % 5 == 0 ? ".wh." : "", random() % 4);
    }
    return text;
  };
  DiskState disk;
  int applied = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<Member> layer;
    for (size_t count = 1 + random() % 4; count > 0; --count) {
      const mode_t mode =
          std::array<mode_t, 5>{S_IFREG, kDirectory, kDirectory, kSymbolic, kHard}[random() % 5];
      layer.push_back({path(), S_ISREG(mode) ? std::string(random() % 20000, 'x') : path(), mode});
      if (random() % 3 == 0) layer.back().extended["user.a"].assign(1 + random() % 300, 'v');
    }
    const Result<DiskState> next = Apply(disk, Tar(layer));
    if (!next) continue;
    disk = *next;
    if (++applied % 10 == 0) FlatDisk(disk).Check();
  }
  EXPECT_GT(applied, 50);
}

}  // namespace
}  // namespace ramet::unpack
