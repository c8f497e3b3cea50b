#include "operator/gateway/comparison.h"

#include <nlohmann/json.hpp>

#include "lib/paths/paths.h"
#include "operator/gateway/change_events.h"
#include "operator/nodes/translate.h"

namespace ramet::op {
namespace {

constexpr size_t kMaxChosenPaths = 256;

// The index of the field's value among `choices`, of which the first is the default.
ConnectResult<int> Choice(const kube::Json& body, const char* field,
                          std::initializer_list<std::string_view> choices) {
  const std::string given = TRY(Text(kube::At(body, {field}), field));
  const auto* found = given.empty() ? choices.begin() : std::ranges::find(choices, given);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string all;
  for (const std::string_view each : choices) all += Cat(all.empty() ? "" : ", ", each);
  return Invalid(Cat(field, " must be one of ", all));
}

// A dry run that was asked for in the wrong way mustn't be taken for a merge.
ConnectResult<bool> Switch(const kube::Json& body, const char* field) {
  const kube::Json& value = kube::At(body, {field});
  if (!value.is_null() && !value.is_boolean()) return Invalid(Cat(field, " must be true or false"));
  return value == true;
}

ConnectError FromHusk(const Error& error) {
  if (error.code == ENOSYS) return {"unimplemented", error.message};
  return error.code == EIO ? ConnectError{"failed_precondition", error.message}
                           : ToConnectError(error);
}

}  // namespace

const kube::Object& Side::object() const {
  return sandbox ? static_cast<const kube::Object&>(*sandbox) : *branch;
}

ConnectResult<> Comparison::Describe(const kube::Json& body) {
  changes::Query& query = *request_.mutable_query();
  query.set_detail(static_cast<changes::Query::Detail>(
      TRY(Choice(body, "detail", {"names", "lines", "patch", "binaryPatch"}))));
  const kube::Json& chosen = kube::At(body, {"paths"});
  if ((!chosen.is_null() && !chosen.is_array()) || chosen.size() > kMaxChosenPaths) {
    return Invalid(Cat("paths must be a list of at most ", kMaxChosenPaths));
  }
  for (const kube::Json& each : chosen) {
    query.add_paths(TRY(OrInvalid(paths::Clean(TRY(Text(each, "a path"))), "paths")));
  }
  const std::string& ns = sides_.at(0).object().ns;
  *request_.mutable_keys() = view_.keys.Find(ns);
  for (const Side& side : sides_) {
    if (side.object().ns != ns) return Invalid("all sides must be in one namespace");
    husk::Side& entry = *request_.add_sides();
    *entry.mutable_ref() = RefOf(side.object());
    entry.set_branch(side.branch != nullptr);
    entry.set_name(side.object().name);
    if (!side.sandbox) continue;
    for (const SecretFile& file : side.sandbox->spec.secret_files) {
      if (const Result<std::string> path = paths::Clean(file.path)) query.add_left_out(*path);
    }
  }
  return {};
}

ConnectResult<Comparison> Comparison::Diff(const ClusterView& view, std::vector<Side> sides,
                                           const kube::Json& body) {
  Comparison diff(view, std::move(sides));
  TRY(diff.Describe(body));
  return diff;
}

ConnectResult<Comparison> Comparison::Merge(const ClusterView& view, std::vector<Side> sides,
                                            const kube::Json& body) {
  if (sides.size() < 2) return Invalid("sources must list one sandbox or more");
  std::set<std::string> seen;
  for (const Side& side : sides) {
    if (!side.sandbox) return Invalid("a merge takes sandboxes, and not Branches");
    if (!seen.insert(side.sandbox->uid).second) {
      return Invalid(Cat(side.sandbox->name, " is named twice"));
    }
  }
  const SandboxPtr target = sides[0].sandbox;
  Comparison merge(view, std::move(sides));
  TRY(merge.Describe(body));
  changes::Merge& how = *merge.request_.mutable_query()->mutable_merge();
  how.set_resolution(static_cast<changes::Merge::Resolution>(
      TRY(Choice(body, "resolution", {"none", "ours", "theirs", "markers"}))));
  how.set_dry_run(TRY(Switch(body, "dryRun")));
  how.set_force(TRY(Switch(body, "force")));
  merge.request_.set_inherit_secrets(TRY(Switch(body, "inheritSecrets")));
  if (view.MayWake(*target)) {
    *merge.request_.mutable_wake() = MakeResumeRequest(*target, merge.request_.keys());
  } else if (merge.writes()) {
    return ConnectError{"failed_precondition", Cat(target->name, " is suspended; resume it first")};
  }
  return merge;
}

ConnectResult<std::vector<NodeView>> Comparison::NodesOf(const Side& side) const {
  const kube::Object& object = side.object();
  std::vector<NodeView> nodes;
  if (side.branch) {
    nodes = view_.NodesWithBranch(object.uid);
  } else if (const std::string& name = side.sandbox->status.node_name;
             NodeView node = name.empty() ? view_.NodeWith(object.uid) : view_.GetNode(name)) {
    // A watch that is being replaced is back in a moment.
    node->WaitUntilConnected(std::min(After(std::chrono::seconds(1)), node->lost_at()));
    if (node->connected() && node->FindVm(object.uid)) nodes.push_back(std::move(node));
  }
  if (!nodes.empty()) return nodes;
  return ConnectError{"failed_precondition", Cat("no node that answers has ", object.name, " now")};
}

void Comparison::WriteAudit(const AuditFields& details) const {
  for (size_t i = 0; const Side& side : sides_) {
    const bool written = i++ == 0 && writes();
    AuditFields own = details;
    for (const Side& other : sides_) {
      if (&other != &side) own["with"] += Cat(own["with"].empty() ? "" : ",", other.object().name);
    }
    Audit(written ? "merge" : "diff", side.sandbox ? Sandbox::kKind : Branch::kKind, side.object(),
          own);
  }
}

ConnectResult<> Comparison::Run(const AuditFields& caller, const Take& take) const {
  husk::CompareRequest request = request_;
  std::vector<std::vector<NodeView>> places;
  for (const Side& side : sides_) places.push_back(TRY(NodesOf(side)));
  // A merge runs where its target is, and a diff if it can where both sides are.
  const auto shared = std::ranges::find_first_of(places.front(), places.back());
  const NodeView host = shared != places.front().end() ? *shared : places.front()[0];
  WriteAudit(caller);
  std::vector<std::shared_ptr<const husk::Loan>> loans;
  for (int i = 0; const std::vector<NodeView>& nodes : places) {
    husk::Side& side = *request.mutable_sides(i++);
    if (std::ranges::count(nodes, host) > 0) continue;
    husk::LendRequest wanted;
    *wanted.mutable_side() = side;
    *wanted.mutable_keys() = request.keys();
    const auto loan = nodes[0]->data().Lend(wanted);
    if (!loan) return ConnectError{"failed_precondition", loan.error().message};
    *side.mutable_loan() = *loans.emplace_back(*loan);
    side.mutable_loan()->mutable_peer()->set_address(nodes[0]->address());
  }
  const Result<> done = host->data().Compare(
      request, [&](const changes::Event& event) { return take(EncodeChangeEvent(event)); });
  return done ? ConnectResult<>() : FromHusk(done.error());
}

}  // namespace ramet::op
