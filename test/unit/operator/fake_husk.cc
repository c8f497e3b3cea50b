#include "test/unit/operator/fake_husk.h"

#include "lib/control/egress.h"

#include "lib/control/shape.h"

namespace ramet::op {

void FakeHusk::AddNodeState(husk::NodeUpdate& update) const {
  update.mutable_room()->set_bytes(available_);
  update.mutable_room()->set_overcommit(1);
  update.mutable_room()->set_disk_bytes(available_disk_);
  update.mutable_room()->set_disk_overcommit(1);
  update.mutable_room()->set_revision(revision_);
  *update.mutable_room()->mutable_processor() = processor_;
  for (const std::string& ns : template_namespaces) update.add_template_namespaces(ns);
}

void FakeHusk::Publish(husk::NodeUpdate update) {
  AddNodeState(update);
  updates_.push_back(std::move(update));
  changed_.NotifyAll();
}

void FakeHusk::SetOnline(bool online) {
  online_ = online;
  changed_.NotifyAll();
}

void FakeHusk::PublishCapacity() {
  Publish({});
  // So that the operator has heard of it before the test goes on.
  Sleep(std::chrono::milliseconds(1));
}

void FakeHusk::SetAvailable(int64_t bytes) {
  available_ = bytes;
  PublishCapacity();
}

void FakeHusk::SetAvailableDisk(int64_t bytes) {
  available_disk_ = bytes;
  PublishCapacity();
}

void FakeHusk::SetRevision(husk::Revision revision) {
  revision_ = revision;
  PublishCapacity();
}

void FakeHusk::SetProcessor(const husk::Processor& processor) {
  processor_ = processor;
  PublishCapacity();
}

void FakeHusk::Reboot() {
  SetOnline(false);
  vms.clear();
  fork_points.clear();
  pools.clear();
  Sleep(std::chrono::seconds(1));
  SetOnline(true);
}

void FakeHusk::Put(const husk::Vm& vm) {
  husk::NodeUpdate update;
  *update.add_vms() = vms[vm.ref().id()] = vm;
  Publish(std::move(update));
}

void FakeHusk::Put(const husk::ForkPoint& fork_point) {
  husk::NodeUpdate update;
  *update.add_fork_points() = fork_points[fork_point.ref().id()] = fork_point;
  Publish(std::move(update));
}

void FakeHusk::Put(const husk::Branch& branch) {
  husk::NodeUpdate update;
  *update.add_branches() = branches[branch.ref().id()] = branch;
  Publish(std::move(update));
}

void FakeHusk::Put(const husk::Pool& pool) {
  husk::NodeUpdate update;
  *update.add_pools() = pools[pool.ref().id()] = pool;
  Publish(std::move(update));
}

void FakeHusk::AddTemplates(const std::string& ns) {
  template_namespaces.insert(ns);
  Publish({});
}

std::optional<husk::Failure> FakeHusk::FailureOf(const std::string& key) const {
  if (!failures.contains(key)) return std::nullopt;
  husk::Failure failure;
  failure.set_reason(failures.at(key));
  failure.set_message("as scripted");
  return failure;
}

Result<husk::Attempt> FakeHusk::Begin(const std::string& call) {
  on_call();
  Sleep(std::chrono::milliseconds(1));
  if (!online_) return Fail("the husk is offline");
  ++calls[call];
  if (errors.contains(call)) return errors[call];
  husk::Attempt attempt;
  if (const auto failure = FailureOf(call)) *attempt.mutable_failure() = *failure;
  return attempt;
}

Error FakeHusk::Watch(const husk::WatchRequest&,
                      const std::function<void(const husk::NodeUpdate&)>& take,
                      const std::stop_token& stop) {
  ++calls["Watch"];
  husk::NodeUpdate update;
  update.set_complete(true);
  for (const auto& [id, vm] : vms) *update.add_vms() = vm;
  for (const auto& [id, fork_point] : fork_points) *update.add_fork_points() = fork_point;
  for (const auto& [id, branch] : branches) *update.add_branches() = branch;
  for (const auto& [id, pool] : pools) *update.add_pools() = pool;
  AddNodeState(update);
  for (size_t next = updates_.size(); online_; update = updates_[next++]) {
    take(update);
    std::unique_lock lock(mutex_);
    if (!changed_.Wait(
            lock, [&] { return !online_ || next < updates_.size(); }, stop) ||
        !online_)
      break;
  }
  return Fail("the husk is offline");
}

Result<husk::ForkPoint> FakeHusk::Capture(const husk::CaptureRequest& request,
                                          const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Capture"));
  husk::ForkPoint fork_point;
  if (attempt.has_failure()) {
    *fork_point.mutable_failure() = attempt.failure();
    return fork_point;
  }
  // Unlike the real one it would capture again, so that a second request shows in the count.
  ++captures;
  const husk::Vm& source = vms.at(request.source());
  *fork_point.mutable_ref() = request.ref();
  *fork_point.mutable_shape() = source.shape();
  fork_point.set_source(request.source());
  fork_point.set_holds_secrets(source.holds_secrets());
  fork_point.set_taken_at_unix_ns(UnixNanos());
  Put(fork_point);
  return fork_point;
}

Result<husk::Empty> FakeHusk::Release(const husk::ReleaseRequest& request,
                                      const husk::CallOptions&) {
  TRY(Begin("Release"));
  husk::NodeUpdate update;
  if (request.forget()) {
    fork_points.erase(request.ref().id());
    *update.add_forgotten_fork_points() = request.ref();
  } else if (fork_points.contains(request.ref().id())) {
    husk::ForkPoint& fork_point = fork_points[request.ref().id()];
    fork_point.mutable_failure()->set_reason(husk::Failure::FORK_POINT_LOST);
    *update.add_fork_points() = fork_point;
  }
  Publish(std::move(update));
  return husk::Empty();
}

Result<husk::Vm> FakeHusk::Start(const husk::StartRequest& request, const husk::CallOptions&) {
  TRY(Begin("Start"));
  const std::string id = request.ref().id();
  const std::string name = request.setup().name();
  if (vms.contains(id)) return vms[id];
  starts[name] = request;
  husk::Vm vm;
  *vm.mutable_ref() = request.ref();
  *vm.mutable_shape() = request.image().shape();
  *vm.mutable_shape()->mutable_processor() = processor_;
  if (revision_ > husk::FIRST_RELEASE)
    vm.mutable_shape()->set_machine_version(husk::kMachineVersion);
  vm.set_restart_policy(request.setup().restart_policy());
  vm.set_holds_secrets(request.gives_secrets());
  *vm.mutable_headers() = husk::HeadersOf(request.egress());
  if (request.has_failover()) *vm.mutable_failover() = request.failover();
  if (request.fence_after_ms() > 0 && revision_ >= husk::FENCES) {
    vm.mutable_fence()->set_state(husk::Fence::UNCONFIRMED);
    vm.mutable_fence()->set_after_ms(request.fence_after_ms());
  }
  if (request.has_fork_point()) *vm.mutable_shape() = fork_points.at(request.fork_point()).shape();
  if (request.has_branch()) {
    *vm.mutable_shape() = branches.at(request.branch().id()).heritage().shape();
    vm.set_branch(request.branch().name());
    guests->Copy(request.branch().id(), id);
  }
  *vm.mutable_shape() = husk::Grown(vm.shape(), request.size());
  Put(vm);
  scheduler_.Spawn(process_, [this, id, name] {
    Sleep(boot_time);
    if (!vms.contains(id)) return;
    const auto failure = FailureOf(failures.contains("Boot") ? "Boot" : "Boot " + name);
    vms[id].set_state(failure ? husk::Vm::ENDED : husk::Vm::RUNNING);
    if (failure) *vms[id].mutable_failure() = *failure;
    Put(vms[id]);
  });
  return vm;
}

Result<husk::Empty> FakeHusk::SetPorts(const husk::SetPortsRequest& request,
                                       const husk::CallOptions&) {
  TRY(Begin("SetPorts"));
  husk::Vm& vm = vms.at(request.ref().id());
  vm.clear_ports();
  for (const uint32_t guest : request.ports()) {
    husk::Vm::Port& port = *vm.add_ports();
    port.set_guest(guest);
    port.set_node(20'000 + guest);
    if (vm.ports_size() <= request.clients_size())
      *port.mutable_clients() = request.clients(vm.ports_size() - 1);
  }
  Put(vm);
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::SetEgress(const husk::SetEgressRequest& request,
                                        const husk::CallOptions&) {
  TRY(Begin("SetEgress"));
  last_egress = request;
  husk::Vm& vm = vms.at(request.ref().id());
  const std::string before = vm.SerializeAsString();
  *vm.mutable_headers() = husk::HeadersOf(request.egress());
  if (vm.SerializeAsString() != before) Put(vm);
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::SetCredentials(const husk::SetCredentialsRequest& request,
                                             const husk::CallOptions&) {
  TRY(Begin("SetCredentials"));
  last_credentials = request.credentials();
  husk::Vm& vm = vms.at(request.ref().id());
  vm.set_credentials_version(last_credentials.version());
  Put(vm);
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::SetNetwork(const husk::NetworkSettings& request,
                                         const husk::CallOptions&) {
  settings = request;
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::SetFence(const husk::SetFenceRequest& request,
                                       const husk::CallOptions&) {
  TRY(Begin("SetFence"));
  husk::Vm& vm = vms.at(request.ref().id());
  if (request.lapses() == vm.fence().lapses()) {
    vm.mutable_fence()->set_after_ms(request.after_ms());
    vm.mutable_fence()->set_state(husk::Fence::OPEN);
  }
  Put(vm);
  return husk::Empty();
}

Result<husk::Attempt> FakeHusk::Suspend(const husk::SuspendRequest& request,
                                        const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Suspend"));
  if (attempt.has_failure()) return attempt;
  last_suspend = request;
  husk::Vm& vm = vms.at(request.ref().id());
  vm.set_state(husk::Vm::SUSPENDED);
  vm.set_suspended_at_unix_ns(UnixNanos());
  if (request.departing()) {
    vm.set_departing(true);
    vm.mutable_manifest()->set_digest(Cat("sha256:", UnixNanos()));
  } else {
    vm.set_suspended_for_idleness(request.idle_timeout_ms() > 0);
  }
  Put(vm);
  return attempt;
}

Result<husk::Attempt> FakeHusk::Resume(const husk::ResumeRequest& request,
                                       const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Resume"));
  if (attempt.has_failure()) return attempt;
  husk::Vm& vm = vms.at(request.ref().id());
  vm.set_state(husk::Vm::RUNNING);
  vm.clear_suspended_for_idleness();
  vm.clear_departing();
  vm.clear_manifest();
  Put(vm);
  return attempt;
}

Result<husk::Attempt> FakeHusk::Rollback(const husk::RollbackRequest& request,
                                         const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Rollback"));
  if (attempt.has_failure()) return attempt;
  husk::Vm vm = vms.at(request.start().ref().id());
  const bool late = rollback_report_delay != Clock::duration::zero();
  if (late) Put(vm);
  vm.set_rollback_token(request.token());
  vm.set_branch(request.start().branch().name());
  if (!late) {
    Put(vm);
    return attempt;
  }
  scheduler_.Spawn(process_, [this, vm] {
    Sleep(rollback_report_delay);
    Put(vm);
  });
  return attempt;
}

Result<husk::Attempt> FakeHusk::Resize(const husk::ResizeRequest& request,
                                       const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Resize"));
  if (attempt.has_failure()) return attempt;
  husk::Vm& vm = vms.at(request.ref().id());
  *vm.mutable_shape() = husk::Grown(vm.shape(), request.size());
  Put(vm);
  return attempt;
}

Result<husk::Attempt> FakeHusk::Restart(const husk::RestartRequest& request,
                                        const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("Restart"));
  if (attempt.has_failure()) return attempt;
  husk::Vm& vm = vms.at(request.start().ref().id());
  *vm.mutable_shape() = husk::GrownAtBoot(vm.shape(), request.start().size());
  husk::Vm::Reboots& reboots = *vm.mutable_reboots();
  reboots.set_count(reboots.count() + 1);
  reboots.set_streak(reboots.streak() + 1);
  reboots.set_at_unix_ns(UnixNanos());
  reboots.set_cause(vm.failure().message());
  if (!request.token().empty()) reboots.set_token(request.token());
  vm.set_state(husk::Vm::RUNNING);
  vm.clear_failure();
  vm.clear_keeps_disks();
  Put(vm);
  return attempt;
}

Result<husk::Attempt> FakeHusk::FetchVm(const husk::FetchVmRequest& request,
                                        const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("FetchVm"));
  if (attempt.has_failure()) return attempt;
  husk::Vm vm = peers_.at(request.peer().address())->vms.at(request.ref().id());
  vm.clear_departing();
  Put(vm);
  return attempt;
}

Result<husk::Empty> FakeHusk::Delete(const husk::Ref& ref, const husk::CallOptions&) {
  TRY(Begin("Delete"));
  vms.erase(ref.id());
  husk::NodeUpdate update;
  *update.add_deleted_vms() = ref;
  Publish(std::move(update));
  return husk::Empty();
}

Result<husk::Attempt> FakeHusk::MakeBranch(const husk::MakeBranchRequest& request,
                                           const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("MakeBranch"));
  last_make_branch = request;
  if (attempt.has_failure()) return attempt;
  const std::string& id = request.ref().id();
  husk::Branch branch;
  *branch.mutable_ref() = request.ref();
  branch.set_state(request.has_upload() ? husk::Branch::RECEIVING : husk::Branch::READY);
  branch.mutable_manifest()->set_digest("sha256:" + id);
  branch.set_added_bytes(branch_added_bytes);
  if (request.has_peer()) branch = peers_.at(request.peer().address())->branches.at(id);
  if (request.has_fork_point())
    *branch.mutable_heritage()->mutable_shape() = fork_points.at(id).shape();
  if (request.has_capture()) {
    const bool resumed = branches.contains(id) && branches[id].has_failure();
    captures += resumed ? 0 : 1;
    branch.set_taken_at_unix_ns(resumed ? branches[id].taken_at_unix_ns() : UnixNanos());
    const husk::Vm& source = vms.at(request.capture().source());
    branch.set_source(source.ref().id());
    if (!resumed) guests->Copy(source.ref().id(), id);
    *branch.mutable_heritage()->mutable_shape() = source.shape();
    branch.mutable_heritage()->set_holds_secrets(source.holds_secrets());
  }
  const auto failure = request.has_capture() ? FailureOf("Save") : std::nullopt;
  if (!failure) {
    Put(branch);
    return attempt;
  }
  husk::Attempt failed;
  *failed.mutable_failure() = *branch.mutable_failure() = *failure;
  branch.set_state(husk::Branch::FAILED);
  branch.clear_manifest();
  Put(branch);
  return failed;
}

Result<husk::Attempt> FakeHusk::PublishBranch(const husk::PublishRequest& request,
                                              const husk::CallOptions&) {
  const husk::Attempt attempt = TRY(Begin("PublishBranch"));
  if (attempt.has_failure()) return attempt;
  husk::Branch& branch = branches.at(request.ref().id());
  branch.set_published(request.artifact().reference());
  Put(branch);
  return attempt;
}

Result<husk::Empty> FakeHusk::DeleteBranch(const husk::Ref& ref, const husk::CallOptions&) {
  TRY(Begin("DeleteBranch"));
  branches.erase(ref.id());
  husk::NodeUpdate update;
  *update.add_deleted_branches() = ref;
  Publish(std::move(update));
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::KeepPool(const husk::KeepPoolRequest& request,
                                       const husk::CallOptions&) {
  TRY(Begin("KeepPool"));
  if (request.members() == 0) {
    pools.erase(request.ref().id());
    husk::NodeUpdate update;
    *update.add_deleted_pools() = request.ref();
    Publish(std::move(update));
    return husk::Empty();
  }
  husk::Pool pool;
  *pool.mutable_ref() = request.ref();
  pool.set_branch(request.branch().id());
  pool.set_wanted(request.members());
  if (const auto failure = FailureOf("Member")) {
    *pool.mutable_failure() = *failure;
  } else {
    pool.set_ready(request.members());
  }
  Put(pool);
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::DropTemplates(const husk::DropTemplatesRequest& request,
                                            const husk::CallOptions&) {
  TRY(Begin("DropTemplates"));
  template_namespaces.erase(request.ns());
  Publish({});
  return husk::Empty();
}

Result<husk::Empty> FakeHusk::Retire(const husk::Empty& /*request*/, const husk::CallOptions&) {
  return Error{"no reconciler retires a node", ENOTSUP};
}

}  // namespace ramet::op
