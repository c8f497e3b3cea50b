// Diffs and merges for those who have an API key. These calls are Ramet's own.

#include <nlohmann/json.hpp>

#include "lib/http/base64.h"
#include "operator/gateway/comparison.h"
#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {
namespace {

constexpr size_t kMaxAnswerBytes = size_t{2} << 20;

template <typename T>
Result<T> OrHttpError(ConnectResult<T> result) {
  if (!result) return Error{result.error().message, HttpStatus(result.error())};
  return *std::move(result);
}

// A sandbox's id, or a snapshot's.
Result<Side> FindSide(const Context& context, const kube::Json& id) {
  const std::string text = kube::StringAt(id, {});
  const Cluster& cluster = context.view.cluster;
  Side side{cluster.SandboxWithUid(text)};
  if (!side.sandbox)
    side.branch = cluster.GetBranch(kube::KeyOf(context.call.ns, BranchNameOf(text)));
  if ((side.branch || (side.sandbox && IsListed(*side.sandbox))) &&
      side.object().ns == context.call.ns) {
    return side;
  }
  return Error{Cat("sandbox \"", Printable(text, 64), "\" was not found"), 404};
}

// Gathers a comparison's events into one answer, as far as that has room.
class Gatherer {
 public:
  static Result<Gatherer> Run(const Context& context, const Comparison& comparison,
                              bool to_the_end) {
    Gatherer gatherer;
    const ConnectResult<> ended = comparison.Run(context.call.caller, [&](const kube::Json& event) {
      gatherer.Take(event);
      return context.call.client_is_connected() && (to_the_end || !gatherer.truncated());
    });
    if (to_the_end || !gatherer.truncated()) TRY(OrHttpError(ended));
    return gatherer;
  }

  bool has_changes() const { return has_changes_; }
  bool is_blocked() const { return blocked_; }

  Reply ToReply(const kube::Json& more = kube::Json::object()) && {
    if (!patch_.empty()) {
      const bool text = kube::IsUtf8(patch_);
      answer_[text ? "patch" : "patchBase64"] = text ? patch_ : http::EncodeBase64(patch_);
    }
    answer_["truncated"] = truncated();
    answer_.update(more);
    return {blocked_ ? 409 : 200, kube::Serialize(answer_)};
  }

 private:
  bool truncated() const { return bytes_ > kMaxAnswerBytes; }

  void Take(const kube::Json& event) {
    has_changes_ |= event.contains("change");
    blocked_ |= kube::At(event, {"conflict", "resolved"}) == false;
    if (event.contains("merged")) answer_["merged"] = true;
    if (event.contains("keepalive") || event.contains("merged")) return;
    bytes_ += kube::Serialize(event).size();
    if (truncated()) return;
    if (event.contains("change")) answer_["changes"].push_back(event["change"]);
    if (event.contains("conflict")) answer_["conflicts"].push_back(event["conflict"]);
    if (const auto part = http::DecodeBase64(kube::StringAt(event, {"patch"}))) patch_ += *part;
  }

  kube::Json answer_{{"changes", kube::Json::array()}};
  std::string patch_;
  size_t bytes_ = 0;
  bool has_changes_ = false;
  bool blocked_ = false;
};

}  // namespace

Result<Reply> DiffFiles(const Context& context) {
  std::vector<Side> sides;
  if (context.body.contains("before"))
    sides.push_back(TRY(FindSide(context, context.body["before"])));
  sides.push_back(Side{TRY(context.FindSandbox())});
  const auto diff = TRY(OrHttpError(Comparison::Diff(context.view, sides, context.body)));
  return TRY(Gatherer::Run(context, diff, /*to_the_end=*/false)).ToReply();
}

Result<Reply> MergeFiles(const Context& context) {
  const SandboxPtr target = TRY(context.FindSandbox());
  std::vector sides{Side{target}};
  for (const kube::Json& each : kube::At(context.body, {"sources"})) {
    sides.push_back(TRY(FindSide(context, each)));
  }
  // The target's forks and snapshots need the same word.
  kube::Json body = context.body;
  body["inheritSecrets"] = kube::At(MetadataOf(*target), {kInheritanceKey}) == "inherit";
  const auto merge = TRY(OrHttpError(Comparison::Merge(context.view, sides, body)));
  body["dryRun"] = true;
  const auto rehearsal = TRY(OrHttpError(Comparison::Merge(context.view, sides, body)));
  Gatherer plan = TRY(Gatherer::Run(context, rehearsal, /*to_the_end=*/true));
  if (!merge.writes() || plan.is_blocked() || !plan.has_changes()) return std::move(plan).ToReply();

  const BranchPtr undo = TRY(SaveSnapshot(context, *target, ""));
  const kube::Json snapshot = SnapshotView(*undo);
  return TRY(Gatherer::Run(context, merge, /*to_the_end=*/true)
                 .In("after saving the snapshot ", undo->name))
      .ToReply({{"undoSnapshot", snapshot}});
}

}  // namespace ramet::op::e2b
