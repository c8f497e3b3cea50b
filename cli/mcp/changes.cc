#include "cli/mcp/changes.h"

#include <nlohmann/json.hpp>

#include "cli/changes/client.h"
#include "cli/changes/merging.h"
#include "cli/changes/printer.h"
#include "lib/http/base64.h"
#include "lib/paths/paths.h"

namespace ramet::cli::mcp {
namespace {

constexpr size_t kMaxListBytes = size_t{8} << 10;
constexpr size_t kMaxPatchBytes = size_t{24} << 10;
// So that one generated file doesn't crowd out the rest. It isn't for one that is asked for by
// name.
constexpr size_t kMaxFilePatchBytes = size_t{8} << 10;
constexpr std::chrono::minutes kBranchTimeout{10};

// Keeps the first few lines, and counts the rest.
class ShortList {
 public:
  void Add(std::string line) {
    if ((bytes_ += line.size()) <= kMaxListBytes) lines_.push_back(std::move(line));
    ++count_;
  }

  void PutIn(kube::Json& result, const std::string& name) const {
    result[name] = lines_;
    if (count_ > lines_.size()) result[name + "NotShown"] = count_ - lines_.size();
  }

 private:
  std::vector<std::string> lines_;
  size_t bytes_ = 0;
  size_t count_ = 0;
};

std::vector<std::string> StringsAt(const kube::Json& arguments, const char* name) {
  std::vector<std::string> strings;
  for (const kube::Json& each : kube::At(arguments, {name})) {
    strings.push_back(kube::StringAt(each, {}));
  }
  return strings;
}

}  // namespace

Result<kube::Json> BoundedDiff(const Toolbox& toolbox, const kube::Json& arguments,
                               const std::stop_token& stop) {
  std::vector<std::string> names = StringsAt(arguments, "from");
  names.push_back(kube::StringAt(arguments, {"sandbox"}));
  const std::vector<std::string> chosen = StringsAt(arguments, "paths");
  ShortList changes;
  std::string patch;
  size_t room = 0;
  bool cut = false;
  const auto take = [&](const kube::Json& event) -> Result<> {
    if (event.contains("change")) {
      changes.Add(NameStatusLine(event["change"]));
      const bool named = std::ranges::count(chosen, kube::StringAt(event, {"change", "path"})) > 0;
      room = kMaxPatchBytes - std::min(patch.size(), kMaxPatchBytes);
      if (!named) room = std::min(room, kMaxFilePatchBytes);
      return {};
    }
    std::string part = paths::Defuse(TRY(http::DecodeBase64(kube::StringAt(event, {"patch"}))));
    if (part.size() > room) {
      part.resize(room == 0 ? 0 : part.rfind('\n', room - 1) + 1);
      if (std::exchange(room, 0) > 0) part += "[cut]\n";
      cut = true;
    }
    room -= std::min(room, part.size());
    patch += part;
    return {};
  };
  TRY(DiffFiles(toolbox.cluster, names, {{"paths", chosen}, {"detail", "patch"}}, take, stop));
  kube::Json result{{"patch", patch}};
  changes.PutIn(result, "changes");
  if (cut) result["note"] = "The patch is cut short. Give fewer paths, or use read_file.";
  return result;
}

Result<kube::Json> BoundedMerge(const Toolbox& toolbox, const kube::Json& arguments,
                                const std::stop_token& stop) {
  const MergeOptions options{.sources = StringsAt(arguments, "sources"),
                             .target = kube::StringAt(arguments, {"into"}),
                             .paths = StringsAt(arguments, "paths"),
                             .resolution = kube::StringAt(arguments, {"resolution"}),
                             .dry_run = kube::BoolAt(arguments, {"dry_run"}),
                             .force = kube::BoolAt(arguments, {"force"}),
                             .inherit_secrets = toolbox.inherit_secrets,
                             .deadline = After(kBranchTimeout)};
  const kube::Json whole = TRY(MergeSandboxes(toolbox.cluster, options, stop));
  ShortList changes, conflicts;
  for (const kube::Json& each : whole["changes"]) changes.Add(NameStatusLine(each));
  for (const kube::Json& each : whole["conflicts"]) {
    conflicts.Add(Cat(ShownPath(each), ": ", kube::StringAt(each, {"kind"}), ", with ",
                      kube::StringAt(each, {"source"}),
                      kube::BoolAt(each, {"resolved"}) ? ", resolved" : ""));
  }
  kube::Json result{{"merged", whole["merged"]}};
  changes.PutIn(result, "changes");
  conflicts.PutIn(result, "conflicts");
  if (whole.contains("branch")) result["undoBranch"] = whole["branch"];
  if (IsBlocked(whole)) result["note"] = "Nothing was written. Give a resolution, or other paths.";
  return result;
}

}  // namespace ramet::cli::mcp
