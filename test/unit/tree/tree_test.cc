#include <sys/stat.h>

#include <filesystem>

#include "lib/base/file.h"
#include "lib/tree/reader.h"
#include "lib/tree/writer.h"
#include "test/unit/results.h"

namespace ramet::tree {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

agent::Piece Entry(const std::string& path, mode_t mode, const std::string& link = "") {
  agent::Piece piece;
  piece.mutable_entry()->set_path(path);
  piece.mutable_entry()->set_mode(mode);
  piece.mutable_entry()->set_link(link);
  return piece;
}

class Tree : public testing::Test {
 protected:
  Tree() {
    Must(MakeDirectories(Path("outside")));
    Must(WriteFile(Path("outside/file"), "kept", 0600));
  }

  std::string Path(const std::string& name) const { return Cat(root_.path(), "/", name); }

  // Into "copy", with some data after each file.
  Result<> Write(const std::vector<agent::Piece>& entries) const {
    Writer writer = TRY(Writer::Create(Path("copy"), ".", ACCESSPERMS));
    agent::Piece more;
    more.set_data("new");
    for (const agent::Piece& piece : entries) {
      TRY(writer.Take(piece));
      if (S_ISREG(piece.entry().mode()) && piece.entry().link().empty()) TRY(writer.Take(more));
    }
    more.mutable_end();
    return writer.Take(more);
  }

  void TearDown() override {
    EXPECT_EQ(Must(ReadFile(Path("outside/file"))), "kept");
    EXPECT_EQ(fs::hard_link_count(Path("outside/file")), 1);
    EXPECT_EQ(fs::status(Path("outside/file")).permissions(), fs::perms(0600));
    EXPECT_EQ(std::distance(fs::directory_iterator(Path("outside")), {}), 1);
  }

  const TemporaryDirectory root_ = Must(TemporaryDirectory::Create());
};

TEST_F(Tree, ArrivesWithItsNamesModesTimesAndLinks) {
  const std::string odd = "a b\né\xff";
  Must(MakeDirectories(Path("tree/closed")));
  Must(WriteFile(Path("tree/closed/" + odd), std::string(300'000, 'x')));
  fs::permissions(Path("tree/closed/" + odd), fs::perms(04751));
  fs::create_hard_link(Path("tree/closed/" + odd), Path("tree/again"));
  fs::create_symlink("../outside", Path("tree/link"));
  fs::permissions(Path("tree/closed"), fs::perms(0510));
  Must(MakeDirectories(Path("into")));

  Writer writer = Must(Writer::Create(Path("into"), "tree", ACCESSPERMS));
  Must(ReadTree(Path("tree"), [&](const agent::Piece& piece) { return writer.Take(piece); }));
  agent::Piece end;
  end.mutable_end();
  Must(writer.Take(end));

  const std::string file = Path("into/tree/closed/" + odd);
  EXPECT_EQ(Must(ReadFile(file)), std::string(300'000, 'x'));
  EXPECT_EQ(fs::status(file).permissions(), fs::perms(0751));
  EXPECT_EQ(fs::last_write_time(file), fs::last_write_time(Path("tree/again")));
  EXPECT_TRUE(fs::equivalent(file, Path("into/tree/again")));
  EXPECT_EQ(fs::read_symlink(Path("into/tree/link")), "../outside");
  EXPECT_EQ(fs::status(Path("into/tree/closed")).permissions(), fs::perms(0510));
}

TEST_F(Tree, HasNoPathThatLeavesIt) {
  const agent::Piece root = Entry("", S_IFDIR | 0755);
  for (const std::string& path :
       {Path("outside/file"), std::string("../outside/file"), std::string(".."),
        std::string("..\0", 3), std::string("./../outside/new")}) {
    EXPECT_THAT(ErrorOf(Write({root, Entry(path, S_IFREG | 0777)})), HasSubstr("not a plain path"));
    EXPECT_THAT(ErrorOf(Write({root, Entry("x", S_IFREG, path)})), HasSubstr("not a plain path"));
  }
}

TEST_F(Tree, IsNeverWrittenThroughALink) {
  const agent::Piece root = Entry("", S_IFDIR | 0755);
  const agent::Piece link = Entry("link", S_IFLNK, Path("outside"));
  for (const agent::Piece& next :
       {Entry("link/file", S_IFREG | 0777), Entry("link", S_IFDIR | 0777),
        Entry("link/new", S_IFLNK, "x"), Entry("x", S_IFREG, "link/file")}) {
    EXPECT_THAT(ErrorOf(Write({root, link, next})), HasSubstr("Not a directory"));
  }
  Must(Write({root, Entry("file", S_IFLNK, Path("outside/file")), Entry("file", S_IFREG | 0777)}));
  EXPECT_EQ(Must(ReadFile(Path("copy/file"))), "new");

  fs::remove_all(Path("copy"));
  EXPECT_THAT(ErrorOf(Write({Entry("", S_IFLNK, Path("outside")), Entry("file", S_IFREG)})),
              HasSubstr("Not a directory"));
}

}  // namespace
}  // namespace ramet::tree
