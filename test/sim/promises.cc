#include "test/sim/promises.h"

#include <algorithm>

#include "lib/base/text.h"
#include "test/sim/user.h"

namespace ramet::sim {
namespace {

// A pool makes and deletes these as it sees fit.
bool IsPools(const kube::Object& object) { return !object.Label(op::kPoolLabel).empty(); }

bool ByOperator(Simulation& sim) { return sim.scheduler().process().name.starts_with("operator"); }

bool NamesBadPullSecret(const op::Sandbox& sandbox) {
  const std::vector<op::Named>& names = sandbox.spec.image_pull_secrets;
  return !names.empty() && names.front().name.starts_with(kBadSecretPrefix);
}

// The Nth word of a GuestObserver's `request`, or empty.
std::string WordOf(const std::string& request, size_t index) {
  const std::vector<std::string_view> words = Split(request, ' ');
  return index < words.size() ? std::string(words[index]) : "";
}

}  // namespace

void Promises::Watch(Cluster& cluster) {
  cluster_ = &cluster;
  sim_.scheduler().AfterEachStep([this] {
    if (std::exchange(must_check_, false)) CheckNothingWantedIsGone();
  });
}

void Promises::OnCapture(const GuestState& state, const std::string& request) {
  if (!request.starts_with("Capture") && !request.starts_with("MakeBranch")) return;
  // A capture that no status has recorded can be lost with its node, like the source's VM.
  if (captured_for_.emplace(request, eras_[state.timeline]).second) return;
  // Once its object is being deleted, there is no fork left to have two instants.
  const auto wants = [uid = WordOf(request, 1)](const auto& entry) {
    return entry.second->uid == uid && !entry.second->deleting;
  };
  if (std::ranges::any_of(cluster_->sandboxes(), wants) ||
      std::ranges::any_of(cluster_->branches(), wants)) {
    sim_.Violate("captured-once", state.sandbox, " was captured again for ", request);
  }
}

void Promises::OnNewIdentity(const GuestState& state, size_t from, const std::string& request) {
  const auto found = pasts_.find(state.sandbox);
  // Then it is a pool's member.
  if (found == pasts_.end()) {
    if (!state.secrets.empty()) sim_.Violate("secret-gate", "a pool's member holds secrets");
    return;
  }
  Past& past = found->second;
  const op::Sandbox& sandbox = *past.object;
  for (const std::string& owner : state.secrets) {
    if (owner == sandbox.name || sandbox.spec.secret_inheritance == "inherit") continue;
    sim_.Violate("secret-gate", sandbox.name, " got the secrets of ", owner, " with no opt-in");
  }

  const std::string token = WordOf(request, 2);
  past.begun[state.timeline] = token;
  eras_[state.timeline] = past.era;
  if (!token.empty()) {
    // One that has had its answer must not happen again, or the work since then is lost.
    if (!past.answered_rollbacks.contains(token)) past.timelines[state.timeline] = token;
  } else if (sandbox.claims_to_be_child()) {
    std::optional<size_t>& instant = pasts_.at(sandbox.owner_name).instant;
    if (std::exchange(instant, from).value_or(from) == from) return;
    sim_.Violate("captured-once", sandbox.name, " starts from another instant than its siblings");
  }
}

void Promises::OnFailover(const GuestState& state, const std::string& sandbox) {
  if (state.sandbox != sandbox)
    sim_.Violate("nothing-lost", sandbox, " comes back with the state of ", state.sandbox);
  eras_[state.timeline] = state.timeline;
  if (!pasts_.at(sandbox).had_policy)
    sim_.Violate("nothing-lost", sandbox, " goes back to a checkpoint with no policy");
}

void Promises::OnResume(const GuestState& state) {
  if (cluster_->data_center().history.IsLatest(state)) return;
  sim_.Violate("runs-once", "a saved state of ", state.sandbox, " runs, though a later one has");
}

// A policy that is dropped takes its fence along, and a silent node can't be given another.
void Promises::OnServing(const GuestState& state) {
  const auto found = pasts_.find(state.sandbox);
  if (found == pasts_.end() || found->second.has_dropped_policy) return;
  if (eras_[state.timeline] == found->second.era) return;
  sim_.Violate("serves-once", "a VM of ", state.sandbox,
               " serves, though its status names another");
}

void Promises::OnSave(const GuestState& state, bool encrypted, const std::string& request) {
  if (state.secrets.empty()) return;
  if (!encrypted)
    sim_.Violate("secret-gate", "secrets of ", state.sandbox, " are saved in the clear");
  const auto branch = branches_.find(WordOf(request, 1));
  if (branch != branches_.end() && branch->second->spec.secret_inheritance != "inherit") {
    sim_.Violate("secret-gate", "Branch ", branch->second->name, " got secrets with no opt-in");
  }
}

void Promises::OnPowerLoss(const GuestState& state) {
  const auto found = pasts_.find(state.sandbox);
  if (found != pasts_.end() && cluster_->data_center().history.IsLatest(state)) {
    found->second.lost_power = true;
  }
}

// Only a reboot destroys anything, and the user asks for nothing else that can't be done.
void Promises::CheckFinal(const kube::Object& object, std::string_view reason) {
  const std::set<std::string_view> of_the_users = {"SecretInheritanceDenied", "SourceTerminated",
                                                   "BranchLost", "NotInGroup"};
  const std::set<std::string_view> of_a_reboot = {"VMLost", "ForkPointLost", "SaveFailed"};
  if (of_the_users.contains(reason) ||
      (of_a_reboot.contains(reason) && cluster_->data_center().has_had_power_cut)) {
    return;
  }
  sim_.Violate("never-final", object.name, " has been given up for ", reason);
}

void Promises::CheckPullSecret(const op::Sandbox& sandbox) {
  const std::string& secret = sandbox.spec.image_pull_secrets.front().name;
  const op::Condition* ready = op::FindCondition(sandbox.status, "Ready");
  if (sandbox.finished() ? ready->reason == "StartFailed" && ready->message.size() < 1024 &&
                               ready->message.find(secret) != std::string::npos
                         : !sandbox.is_up()) {
    return;
  }
  sim_.Violate("bad-input-named", Describe(sandbox), " doesn't blame Secret ", secret);
}

void Promises::OnBranch(const op::BranchPtr& before, const op::BranchPtr& after) {
  if (after) branches_[after->uid] = after;
  if (!before || !after) return;
  if (before->status.digest != after->status.digest) must_check_ = true;
  if (after->status.failed && !before->status.failed)
    CheckFinal(*after, op::ReadyReason(after->status));
}

void Promises::OnSandbox(const op::SandboxPtr& before, const op::SandboxPtr& after) {
  const op::Sandbox& sandbox = after ? *after : *before;
  if (IsPools(sandbox)) return;
  Past& past = pasts_[sandbox.name];
  past.remade |= !before && past.object;
  if (after) past.object = after;
  if (!before) past.born_with_policy = sandbox.spec.checkpoint && !past.remade;
  past.had_policy |= sandbox.spec.checkpoint.has_value();
  if (sandbox.claims_to_be_child()) {
    Past& group = pasts_.at(sandbox.owner_name);
    past.had_policy |= group.had_policy;
    if (!before) group.fewest_replicas[sandbox.name] = group.object->spec.replicas.value_or(0);
    if (before && !before->deleting && (!after || after->deleting)) OnChildDeleted(*before);
  }
  if (!before || !after || after->deleting) return;
  const op::Status& status = after->status;
  if (NamesBadPullSecret(*after)) return CheckPullSecret(*after);
  if (after->finished() && !before->finished()) CheckFinal(*after, op::ReadyReason(status));
  if (status.scale_up && status.scale_up->failure && status.scale_up != before->status.scale_up &&
      !status.fork_point.value_or(op::ForkPoint()).released) {
    CheckFinal(*after, status.scale_up->failure->reason);
  }
  if (!after->is_group()) return OnVmStatus(*before, *after, past);
  for (auto& [child, fewest] : past.fewest_replicas) {
    fewest = std::min(fewest, after->spec.replicas.value_or(0));
  }
  if (before->status != after->status) OnGroupStatus(*after, past);
}

void Promises::CheckAllFenced(const op::Sandbox& sandbox, const Past& past) {
  for (const Machine& machine : cluster_->machines()) {
    for (const auto& vmm : machine.vmms()) {
      if (vmm->serving() && vmm->guest()->sandbox == sandbox.name && !past.has_dropped_policy)
        sim_.Violate("serves-once", sandbox.name, " gets a node, unfenced on ", machine.name());
    }
  }
}

// From now on it is on the timeline of the VM that has taken over, and on no other.
void Promises::OnHandOver(const op::Sandbox& sandbox, Past& past) {
  CheckAllFenced(sandbox, past);
  past.timelines.clear();
  for (const auto& [state, machine] : LiveStates()) {
    if (state->sandbox == sandbox.name && machine->name() == sandbox.status.node_name &&
        eras_[state->timeline] == state->timeline) {
      past.era = state->timeline;
      past.timelines[state->timeline] = "";
    }
  }
  if (past.timelines.empty() && !past.lost_power)
    sim_.Violate("nothing-lost", sandbox.name, " has failed over to a VM that is gone");
  past.lost_power = past.timelines.empty();
}

void Promises::OnVmStatus(const op::Sandbox& before, const op::Sandbox& after, Past& past) {
  if (after.status.failover != before.status.failover) OnHandOver(after, past);
  if (past.born_with_policy && before.status.phase == op::Phase::kPending &&
      after.status.phase != op::Phase::kPending) {
    CheckAllFenced(after, past);
  }
  if (after.is_up() && !before.is_up()) {
    for (const auto& [state, machine] : LiveStates()) {
      if (state->sandbox != after.name || machine->name() != after.status.node_name) continue;
      past.timelines[state->timeline] = past.begun[state->timeline];
    }
    if (past.timelines.empty() && !past.lost_power) {
      sim_.Violate("nothing-lost", after.name, " is Ready, but its VM is gone");
    }
  }
  if (const auto& answer = after.status.rollback; answer && answer != before.status.rollback) {
    past.answered_rollbacks.insert(answer->request);
    // Those of later requests stay, since a status can be late.
    std::erase_if(past.timelines, [&](const auto& timeline) {
      const std::string& token = timeline.second;
      if (token == answer->request) return answer->failure.has_value();
      return !answer->failure && token != after.rollback;
    });
    must_check_ = true;
  }
  past.has_dropped_policy |= before.spec.checkpoint && !after.spec.checkpoint;
  const bool has_checkpoint = after.spec.checkpoint && !past.has_dropped_policy &&
                              after.status.checkpoint && !after.status.checkpoint->branch.empty();
  if (before.is_up() && after.finished() && (!past.lost_power || has_checkpoint)) {
    sim_.Violate("nothing-lost", Describe(after), " has been ended");
  }
}

std::vector<op::SandboxPtr> Promises::ChildrenOf(const op::Sandbox& group) const {
  std::vector<op::SandboxPtr> children;
  for (const auto& [name, child] : cluster_->sandboxes()) {
    if (child->owner_uid == group.uid && !child->deleting) children.push_back(child);
  }
  std::ranges::sort(children, {}, [](const op::SandboxPtr& child) { return child->index; });
  return children;
}

void Promises::OnChildDeleted(const op::Sandbox& child) {
  Past& past = pasts_.at(child.owner_name);
  const op::Sandbox& group = *past.object;
  const auto& scale_up = group.status.scale_up;
  const bool rolled_back = scale_up && scale_up->failure && child.index >= scale_up->first_index;
  if (group.deleting || group.finished() || rolled_back) return;
  const int64_t elders = std::ranges::count_if(
      ChildrenOf(group), [&](const op::SandboxPtr& each) { return each->index < child.index; });
  if (elders < group.spec.replicas) ++past.children_deleted;
  if (!ByOperator(sim_) || !child.is_up()) return;
  if (elders + past.children_deleted > past.fewest_replicas[child.name] ||
      elders >= past.fewest_replicas[child.name]) {
    return;
  }
  sim_.Violate("nothing-lost", "child ", child.name, " was deleted, though its group asks for it");
}

void Promises::OnGroupStatus(const op::Sandbox& group, Past& past) {
  const std::vector<op::SandboxPtr> children = ChildrenOf(group);
  const op::Status& status = group.status;
  for (const op::SandboxPtr& child : children) {
    // A request to create it can arrive after it has been rolled back. That object never joins.
    const bool is_late = pasts_.at(child->name).remade && !child->status.fork_point;
    if (status.phase == op::Phase::kFailed && !is_late)
      sim_.Violate("whole-group", group.name, " has failed, but child ", child->name, " stays");
  }
  if (!op::IsTrue(status, "Ready") || status.observed_generation != group.generation) return;
  const int64_t started = std::ranges::count_if(
      children, [](const op::SandboxPtr& child) { return !child->status.ready_time.empty(); });
  if (started + past.children_deleted < group.spec.replicas) {
    sim_.Violate("whole-group", group.name, " is Ready with ", started, " of its ",
                 group.spec.replicas.value_or(0), " children");
  }
}

std::vector<std::pair<const GuestState*, const Machine*>> Promises::LiveStates() const {
  const GuestHistory& history = cluster_->data_center().history;
  std::vector<std::pair<const GuestState*, const Machine*>> states;
  for (const Machine& machine : cluster_->machines()) {
    for (const auto& vmm : machine.vmms()) {
      if (vmm->guest() != nullptr) states.emplace_back(vmm->guest(), &machine);
    }
    for (const auto& [path, folder] : machine.snapshots().folders()) {
      if (!folder.blobs) continue;
      const GuestState& state = history.Captured(folder.blobs->state);
      const auto past = pasts_.find(state.sandbox);
      if (past != pasts_.end() && past->second.object->uid == folder.ref.id()) {
        states.emplace_back(&state, &machine);
      }
    }
  }
  std::erase_if(states, [&](const auto& each) { return !history.IsLatest(*each.first); });
  return states;
}

bool Promises::IsExpected(const GuestState& state) const {
  const auto past = pasts_.find(state.sandbox);
  return past == pasts_.end() || past->second.lost_power ||
         past->second.timelines.contains(state.timeline);
}

void Promises::CheckNothingWantedIsGone() {
  const auto states = LiveStates();
  for (const auto& [name, sandbox] : cluster_->sandboxes()) {
    if (sandbox->is_group() || !sandbox->is_up() || sandbox->deleting || IsPools(*sandbox))
      continue;
    const auto is_its = [&, &wanted = name](const auto& each) {
      return each.first->sandbox == wanted && IsExpected(*each.first);
    };
    if (pasts_.at(name).lost_power || std::ranges::any_of(states, is_its)) continue;
    sim_.Violate("nothing-lost", "the state of ", name, " has been destroyed");
  }
  for (const auto& [name, branch] : cluster_->branches()) {
    const std::string& digest = branch->status.digest;
    if (digest.empty() || branch->deleting) continue;
    husk::Ref ref;
    ref.set_ns(branch->ns);
    ref.set_id(branch->uid);
    const auto has_it = [&](const Machine& each) { return !!each.snapshots().Read(ref, digest); };
    if (std::ranges::any_of(cluster_->machines(), has_it)) continue;
    sim_.Violate("nothing-lost", "Branch ", name, " has been destroyed");
  }
}

}  // namespace ramet::sim
