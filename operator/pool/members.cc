#include "operator/pool/members.h"

#include "operator/pool/decisions.h"

namespace ramet::op {
namespace {

// No watch reports quota that something else has used or freed.
constexpr std::chrono::seconds kQuotaPollInterval{10};

// How many members each node is to keep, by its name.
using MemberPlan = std::map<std::string, int64_t>;

husk::Pool MembersOn(const HuskClient& node, const Pool& pool) {
  return OrEmpty(node.FindPool(pool.uid));
}

NodeMembers ObserveMembers(const HuskClient& node, const Pool& pool, uint64_t memory_bytes) {
  const husk::Pool members = MembersOn(node, pool);
  const husk::NodeCapacity capacity = node.capacity();
  return {.wanted = members.wanted(),
          .ready = members.ready(),
          .full = members.failure().reason() == husk::Failure::NO_CAPACITY,
          .fit = capacity.bytes() / std::max<int64_t>(ReservationFor(capacity, memory_bytes), 1)};
}

// Fills `plan` as far as it can, and passes if that is as far as the spec asks.
Step<> PlanMembers(PoolContext& ctx, const Branch& branch, MemberPlan& plan) {
  const Pool& pool = ctx.pool;
  const std::vector<HuskClientPtr> holders = ctx.deps.nodes.NodesWithBranch(branch.uid);
  // The Branch's own reconciler finds out whether it is lost.
  if (holders.empty()) return Outcome(Reason::kUnchanged);
  const husk::Shape shape = OrEmpty(holders.front()->FindBranch(branch.uid)).heritage().shape();
  const auto allowed = ctx.deps.quotas.MembersThatFit(pool, shape);
  if (!allowed || *allowed) ctx.RequeueAfter(kQuotaPollInterval);
  if (!allowed) return Outcome(Reason::kQuotaExceeded, allowed.error().message + ".");
  const auto size =
      static_cast<int64_t>(std::min<uint64_t>(pool.replicas, allowed->value_or(UINT64_MAX)));

  // Members on a node whose husk may only be restarting aren't replaced elsewhere yet.
  int64_t left = size;
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    if (node->connected() || Clock::now() >= node->lost_at()) continue;
    left -= std::min<int64_t>(left, MembersOn(*node, pool).wanted());
    ctx.RequeueAfter(node->lost_at() - Clock::now());
  }
  Candidates open = ctx.RankNodes(
      {.selector = pool.builder.node_selector,
       .affinity = [&](const HuskClient& node) { return SnapshotAffinity(node, branch.uid); },
       .processor = shape.processor()});
  std::vector<NodeMembers> seen;
  for (const HuskClientPtr& node : open.nodes)
    seen.push_back(ObserveMembers(*node, pool, shape.memory_bytes()));
  const std::vector<int64_t> counts = SpreadMembers(seen, left);
  for (size_t i = 0; i < counts.size(); ++i) left -= plan[open.nodes[i]->name()] = counts[i];

  if (left > 0) {
    ctx.RequeueAfter(kPollInterval);
    if (!open.nodes.empty())
      open.rejections[kTooLittleMemory] = static_cast<int>(open.nodes.size());
    return Outcome(Reason::kNoCapacity, "A member has no place. " + open.Explain());
  }
  if (size == pool.replicas) return {};
  return Outcome(Reason::kQuotaExceeded,
                 Cat("The limits of namespace ", pool.ns, " leave room for ", size, " members."));
}

// Numbers that fall go first, so that the sum never passes the pool's size.
Step<> ApplyPlan(PoolContext& ctx, const Branch* branch, const MemberPlan& plan) {
  Step<> result;
  for (const bool rising : {false, true}) {
    for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
      const husk::Pool members = MembersOn(*node, ctx.pool);
      const int64_t count = plan.contains(node->name()) ? plan.at(node->name()) : 0;
      const bool same =
          count == members.wanted() && (count == 0 || members.branch() == branch->uid);
      if (same || !node->connected() || rising != (count >= members.wanted())) continue;
      husk::KeepPoolRequest request;
      *request.mutable_ref() = RefOf(ctx.pool);
      request.set_members(count);
      if (count > 0) {
        if (Step<> copied = CopyBranch(ctx, *branch, *node); !copied) {
          result = std::move(copied);
          continue;
        }
        *request.mutable_branch() = MakeBranchSource(ctx, branch->uid, branch->name);
      }
      TRY(node->KeepPool(request));
    }
  }
  return result;
}

// Passes unless members fail to start.
Step<> CountMembers(PoolContext& ctx, const Branch* branch) {
  PoolStatus& status = ctx.status;
  Step<> result;
  status.replicas = status.ready_replicas = 0;
  status.nodes.clear();
  for (const HuskClientPtr& node : ctx.deps.nodes.All()) {
    const husk::Pool members = MembersOn(*node, ctx.pool);
    if (members.wanted() == 0 || !node->connected() || branch == nullptr) continue;
    status.nodes.push_back(node->name());
    status.replicas += members.wanted();
    if (members.branch() == branch->uid) status.ready_replicas += members.ready();
    if (members.has_failure() && members.ready() < members.wanted())
      result = OutcomeOf(members.failure());
  }
  return result;
}

}  // namespace

Step<> SyncMembers(PoolContext& ctx, const Branch* branch) {
  MemberPlan plan;
  const Step<> planned = branch == nullptr ? Step<>() : PlanMembers(ctx, *branch, plan);
  if (!planned && planned.error().reason == Reason::kUnchanged) return planned.error();
  const Step<> applied = ApplyPlan(ctx, branch, plan);
  const Step<> counted = CountMembers(ctx, branch);
  TRY(planned);
  TRY(applied);
  TRY(counted);
  return {};
}

}  // namespace ramet::op
