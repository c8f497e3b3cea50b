// Random trees and edits, against git and against a plain comparison of everything.
#include <random>
#include <set>

#include "lib/base/process.h"
#include "test/unit/changes/rig.h"

namespace ramet::changes {
namespace {

class Editor {
 public:
  explicit Editor(int seed) : random_(seed) {}

  Tree Edit(Tree tree, int edits) {
    for (; edits > 0; --edits) {
      const auto chosen = std::next(tree.begin(), tree.empty() ? 0 : Below(tree.size()));
      const size_t kind = tree.size() < 5 ? 0 : Below(12);
      if (kind < 3) {
        Add(tree);
      } else if (kind == 3) {
        const std::string path = chosen->first;
        std::erase_if(tree, [&](const auto& each) { return paths::IsWithin(each.first, path); });
        if (Below(2) == 0) tree[path] = NewItem();
      } else if (kind == 4) {
        chosen->second.owner = Below(3);
      } else if (kind == 5 && !S_ISLNK(chosen->second.mode)) {
        chosen->second.mode ^= S_ISDIR(chosen->second.mode) ? 020 : 0100;
      } else if (S_ISREG(chosen->second.mode)) {
        EditLines(chosen->second.data);
      }
    }
    return tree;
  }

  std::string NewText() {
    std::string text;
    for (size_t lines = Below(40); lines > 0; --lines) text += Line();
    return text;
  }

  std::string Scribbled(std::string text) {
    for (size_t edits = 1 + Below(4); edits > 0; --edits) EditLines(text);
    return text;
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  std::string Line() { return Below(4) == 0 ? "}\n" : Cat("line ", Below(40), "\n"); }

  Item NewItem() {
    const size_t kind = Below(10);
    if (kind < 3) return {"", kDirectory};
    if (kind == 3) return {"/etc/" + std::string(1 + Below(2) * 90, 'x'), kLink};
    if (kind == 4) return {std::string(1 + Below(9000), '\0') + Line()};
    return {NewText()};
  }

  void Add(Tree& tree) {
    constexpr std::array kNames{"a", "a.b", "b c", "é", "tab\t\"", "d", "e"};
    Lines directories{"/"};
    for (const auto& [path, item] : tree) {
      if (S_ISDIR(item.mode)) directories.push_back(path);
    }
    const std::string& parent = directories[Below(directories.size())];
    const std::string path = paths::Join(parent, kNames[Below(kNames.size())]);
    tree.emplace(path, NewItem());
  }

  void EditLines(std::string& text) {
    const size_t start = text.rfind('\n', Below(text.size() + 1)) + 1;
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const size_t removed = Below(2) == 0 || end < start ? 0 : end - start;
    text.replace(start, removed, Below(4) == 0 ? "" : Line());
    if (Below(10) == 0 && !text.empty()) text.pop_back();
  }

  std::mt19937 random_;
};

Item ItemAt(const Tree& tree, const std::string& path) {
  return tree.contains(path) ? tree.at(path) : Item{.mode = 0};
}

std::set<std::string> Differing(const Tree& first, const Tree& second) {
  std::set<std::string> found;
  for (const Tree* tree : {&first, &second}) {
    for (const auto& [path, item] : *tree) {
      if (ItemAt(first, path) != ItemAt(second, path)) found.insert(path);
    }
  }
  return found;
}

// Returns its exit code.
int RunGit(const std::string& directory, Lines arguments) {
  arguments.insert(arguments.begin(), {"git", "-C", directory});
  const Command command{.argv = std::move(arguments),
                        .env = {"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"},
                        .fds = {-1, -1, STDERR_FILENO}};
  return Must(Must(Process::Spawn(command)).Wait(After(std::chrono::minutes(1))));
}

// Git knows no directories, no owners, and of a mode only one bit.
Tree AsGitSees(Tree tree) {
  std::erase_if(tree, [](const auto& each) { return S_ISDIR(each.second.mode); });
  for (auto& [path, item] : tree) item = {item.data, item.mode & (S_IFMT | S_IXUSR)};
  return tree;
}

class Seeded : public testing::TestWithParam<int> {
 protected:
  Editor editor_{GetParam()};
  const Tree base_ = editor_.Edit({{"/d", {"", kDirectory}}, {"/d/e", {"", kDirectory}}}, 80);
  const Tree ours_ = editor_.Edit(base_, 25);
  const Tree theirs_ = editor_.Edit(base_, 25);
};

TEST_P(Seeded, TheListingIsThatOfAFullComparison) {
  const store::DiskState common = DiskOf(base_);
  Lines expected;
  for (const std::string& path : Differing(ours_, theirs_)) {
    expected.push_back((!ours_.contains(path)     ? "A "
                        : !theirs_.contains(path) ? "D "
                                                  : "M ") +
                       path);
  }
  ASSERT_THAT(expected, testing::Not(testing::IsEmpty()));
  const store::DiskState first = Must(Edited(common, base_, ours_));
  // With layers in common, and with none.
  for (const store::DiskState& second : {Must(Edited(common, base_, theirs_)), DiskOf(theirs_)}) {
    EXPECT_THAT(Listing(Must(RunOn({first, second}, {}))),
                testing::UnorderedElementsAreArray(expected));
  }
}

TEST_P(Seeded, GitAppliesThePatch) {
  const store::DiskState common = DiskOf(base_);
  Query query;
  query.set_detail(Query::BINARY_PATCH);
  std::string patch;
  for (const Event& event : Must(RunOn({common, Must(Edited(common, base_, ours_))}, query))) {
    patch += event.patch();
  }
  const TemporaryDirectory scratch = Must(TemporaryDirectory::Create("/dev/shm"));
  Must(WriteFile(scratch.path() + "/patch", patch));
  // A checkout has no empty directories, which would be in the way of a file.
  Tree files = base_;
  std::erase_if(files, [&, seen = AsGitSees(base_)](const auto& each) {
    return std::ranges::none_of(
        seen, [&](auto& file) { return paths::IsWithin(file.first, each.first); });
  });
  Target checkout(files);
  ASSERT_EQ(RunGit(checkout.root(), {"apply", "--whitespace=nowarn", scratch.path() + "/patch"}), 0)
      << patch;
  EXPECT_EQ(AsGitSees(checkout.Finish()), AsGitSees(ours_));
}

// Returns the text, and whether it has conflicts.
std::pair<std::string, bool> GitMergeFile(const Item& base, const Item& ours, const Item& theirs,
                                          const char* flag) {
  const TemporaryDirectory scratch = Must(TemporaryDirectory::Create("/dev/shm"));
  Must(WriteTree({{"/0", ours}, {"/1", base}, {"/2", theirs}}, scratch.path()));
  const int conflicts = RunGit(scratch.path(), {"merge-file", flag, "0", "1", "2"});
  return {Must(ReadFile(scratch.path() + "/0")), conflicts > 0};
}

TEST_P(Seeded, AMergeKeepsWhatOnlyOneSideChanged) {
  const std::set<std::string> own = Differing(base_, ours_), other = Differing(base_, theirs_);
  const auto touches = [](const std::set<std::string>& changed, const std::string& path) {
    return std::ranges::any_of(changed, [&](const std::string& each) {
      return paths::IsWithin(each, path) || paths::IsWithin(path, each);
    });
  };
  for (const Merge::Resolution resolution : {Merge::OURS, Merge::THEIRS}) {
    const std::vector<Event> events = PlanMerge(base_, ours_, {theirs_}, resolution);
    const Tree merged = Target(ours_).Apply(events);
    std::set<std::string> planned;
    for (const std::string& line : Listing(events)) planned.insert(line.substr(2));
    EXPECT_EQ(Differing(ours_, merged), planned);
    for (const std::string& path : Differing(ours_, theirs_)) {
      if (touches(own, path) && touches(other, path)) continue;
      EXPECT_EQ(ItemAt(merged, path), ItemAt(touches(own, path) ? ours_ : theirs_, path)) << path;
    }
  }
  EXPECT_EQ(Target(base_).Apply(PlanMerge(base_, base_, {theirs_})), theirs_);
}

TEST_P(Seeded, TextMergesAsInGit) {
  Tree flat, ours, theirs;
  for (const char* path : {"/a", "/b", "/c", "/d"}) {
    flat[path] = {editor_.NewText()};
    ours[path] = {editor_.Scribbled(flat[path].data)};
    theirs[path] = {editor_.Scribbled(flat[path].data)};
  }
  const Lines strict = Listing(PlanMerge(flat, ours, {theirs}));
  for (const auto& [resolution, flag] :
       {std::pair(Merge::MARKERS, "-q"), std::pair(Merge::OURS, "--ours"),
        std::pair(Merge::THEIRS, "--theirs")}) {
    const Tree merged = Target(ours).Apply(PlanMerge(flat, ours, {theirs}, resolution));
    for (const auto& [path, item] : flat) {
      const auto [text, conflicts] = GitMergeFile(item, ours[path], theirs[path], flag);
      EXPECT_EQ(merged.at(path).data, text) << flag;
      if (resolution != Merge::MARKERS) continue;
      EXPECT_EQ(std::ranges::count(strict, "! " + path) == 1, conflicts) << path;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Changes, Seeded, testing::Range(0, 12));

}  // namespace
}  // namespace ramet::changes
