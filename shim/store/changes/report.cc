#include "shim/store/changes/report.h"

#include <charconv>

#include "lib/paths/paths.h"
#include "shim/store/changes/lines.h"

namespace ramet::changes {
namespace {

constexpr size_t kPatchPartBytes = size_t{256} << 10;

bool GitKnows(const File& file) { return file.type() == S_IFREG || file.type() == S_IFLNK; }

const char* GitMode(const File& file) {
  if (file.type() == S_IFLNK) return "120000";
  return (file.inode.mode() & S_IXUSR) != 0 ? "100755" : "100644";
}

// As "directory 755 0:0".
std::string Summary(const File& file) {
  if (!file.exists()) return "nothing";
  static const std::map<mode_t, const char*> kTypes{
      {S_IFREG, "file"},        {S_IFDIR, "directory"},
      {S_IFLNK, "link"},        {S_IFCHR, "character device"},
      {S_IFIFO, "pipe"},        {S_IFSOCK, "socket"},
      {S_IFBLK, "block device"}};
  std::string mode(4, '\0');
  mode.resize(std::to_chars(mode.data(), mode.data() + 4, file.inode.mode() & ALLPERMS, 8).ptr -
              mode.data());
  const agent::Inode& inode = file.inode;
  return Cat(kTypes.at(file.type()), " ", mode, " ", inode.uid(), ":", inode.gid(),
             inode.attributes().empty() ? "" : " with extended attributes");
}

std::string Remark(const Difference& difference) {
  const auto& [path, before, after, contents_differ] = difference;
  const auto plain = [](const File& file) { return !file.exists() || GitKnows(file); };
  const bool modified = before.exists() && after.exists();
  if (plain(before) && plain(after) && (!modified || SameAttributes(before, after))) return "";
  return Cat("# ", paths::Quote(path), ": ", Summary(before), " -> ", Summary(after), "\n");
}

// One "diff --git", from and to files that are absent or of one type.
class Section {
 public:
  Section(const std::string& path, const File& before, const File& after)
      : old_name_(paths::Quote("a" + path)),
        new_name_(paths::Quote("b" + path)),
        before_(before),
        after_(after) {}

  // Adds its lines to the counts.
  Result<std::string> Write(Query::Detail detail, Change& change) const {
    const std::string header = Cat("diff --git ", old_name_, " ", new_name_, "\n", Modes());
    if (!change.contents_differ()) return Modes().empty() ? "" : header;
    const std::optional<std::string> old_bytes = TRY(before_.ReadWhole());
    const std::optional<std::string> new_bytes = TRY(after_.ReadWhole());
    const std::string from = before_.exists() ? old_name_ : "/dev/null";
    const std::string to = after_.exists() ? new_name_ : "/dev/null";
    const bool text = IsText(old_bytes) && IsText(new_bytes);
    if (!text) change.set_binary(true);
    if (!text && (detail != Query::BINARY_PATCH || !old_bytes || !new_bytes)) {
      // Without an index, git would take this for a patch that changes nothing.
      return Cat(header, "index 0000000..0000000\nBinary files ", from, " and ", to, " differ\n");
    }
    const Hunks hunks = TRY(DiffLines(*old_bytes, *new_bytes, text));
    change.set_added_lines(change.added_lines() + hunks.added_lines);
    change.set_removed_lines(change.removed_lines() + hunks.removed_lines);
    const std::string old_id = TRY(Id(before_, *old_bytes));
    const std::string new_id = TRY(Id(after_, *new_bytes));
    const size_t digits = text ? 7 : old_id.size();
    return Cat(header, "index ", old_id.substr(0, digits), "..", new_id.substr(0, digits),
               Modes().empty() ? Cat(" ", GitMode(after_)) : "", "\n",
               text && !hunks.text.empty() ? Cat("--- ", Ended(from), "+++ ", Ended(to)) : "",
               hunks.text);
  }

 private:
  static Result<std::string> Id(const File& file, const std::string& bytes) {
    return file.exists() ? BlobId(bytes) : std::string(40, '0');
  }

  static std::string Ended(const std::string& name) {
    return name + (name.find(' ') == std::string::npos ? "\n" : "\t\n");
  }

  std::string Modes() const {
    if (!before_.exists()) return Cat("new file mode ", GitMode(after_), "\n");
    if (!after_.exists()) return Cat("deleted file mode ", GitMode(before_), "\n");
    if (std::string_view(GitMode(before_)) == GitMode(after_)) return "";
    return Cat("old mode ", GitMode(before_), "\nnew mode ", GitMode(after_), "\n");
  }

  const std::string old_name_;
  const std::string new_name_;
  const File& before_;
  const File& after_;
};

Result<std::string> PatchOf(const Difference& difference, Query::Detail detail, Change& change) {
  const auto& [path, before, after, contents_differ] = difference;
  std::string patch = Remark(difference);
  if (before.type() == after.type()) {
    if (GitKnows(after)) patch += TRY(Section(path, before, after).Write(detail, change));
    return patch;
  }
  const File none;
  if (GitKnows(before)) patch += TRY(Section(path, before, none).Write(detail, change));
  if (GitKnows(after)) patch += TRY(Section(path, none, after).Write(detail, change));
  return patch;
}

}  // namespace

Result<> Report(const Difference& difference, Query::Detail detail, const Emit& emit) {
  Event event;
  Change& change = *event.mutable_change();
  change.set_path(difference.path);
  *change.mutable_before() = difference.before.inode;
  *change.mutable_after() = difference.after.inode;
  change.set_contents_differ(difference.contents_differ);
  const std::string patch = detail == Query::NAMES ? "" : TRY(PatchOf(difference, detail, change));
  TRY(emit(event));
  for (size_t at = 0; detail >= Query::PATCH && at < patch.size(); at += kPatchPartBytes) {
    event.set_patch(patch.substr(at, kPatchPartBytes));
    TRY(emit(event));
  }
  return {};
}

}  // namespace ramet::changes
