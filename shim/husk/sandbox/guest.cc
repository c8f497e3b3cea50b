#include "shim/husk/sandbox/guest.h"

#include <shared_mutex>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "lib/control/egress.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/sandbox/bundle.h"
#include "shim/husk/sandbox/handshake.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

// A guest that is slower than this to answer no longer keeps others from starting.
constexpr auto kLongestTurn = 2s;
// Each of an agent's reports can cost a write to the API server.
constexpr int kUnpacedReports = 16;
constexpr auto kReportInterval = 5s;

}  // namespace

void Guest::Start(LoadOrigin load_origin, agent::Setup setup, Capacity::Reservation reservation) {
  Update([&](Vm&) { reservation_ = std::move(reservation); });
  Detach([self = shared_from_this(), load_origin = std::move(load_origin),
          setup = std::move(setup)]() mutable {
    // The snapshot and the secrets are let go of as soon as the guest has them.
    const auto watch = self->Restore(std::exchange(load_origin, {}), std::exchange(setup, {}));
    self->Monitor(watch, 0);
  });
}

Result<> Guest::StartAsMember(const LoadOrigin& load_origin, Capacity::Reservation reservation) {
  unlisted_ = true;
  reservation_ = std::move(reservation);
  agent::Setup setup;
  setup.set_name("unclaimed");
  TRY(Restore(load_origin, setup));
  // A first command faults in much that later ones find in place. The image needn't have this one.
  const std::unique_ptr<AgentChannel> agent = TRY(TRY(RunningVm())->OpenAgentChannel());
  agent::Request request;
  request.mutable_start()->mutable_config()->mutable_argv()->add_args("true");
  const Deadline deadline = After(kIdentityTimeout);
  TRY(agent->Send(request, deadline));
  if (TRY(agent->Receive(deadline)).has_started()) (void)agent->Receive(deadline);
  return {};
}

void Guest::Claim(Guest& member, agent::Setup setup, const Size& size,
                  Capacity::Reservation if_larger) {
  Update([&](Vm& vm) {
    const VmRecord& from = member.record_;
    record_.set_vmm(from.vmm());
    record_.set_network_slot(from.network_slot());
    *record_.mutable_inherited_egress() = from.inherited_egress();
    const Vm own = std::exchange(vm, from.vm());
    *vm.mutable_ref() = own.ref();
    vm.set_state(Vm::STARTING);
    vm.set_holds_secrets(vm.holds_secrets() || own.holds_secrets());
    vm.clear_timings();
    if (own.restart_policy() != agent::INHERITED) vm.set_restart_policy(own.restart_policy());
    vm_ = std::move(member.vm_);
    origin_ = std::move(member.origin_);
    lineage_ = deps_.ancestors.Descend(own.ref(), origin_, {});
    reservation_ = if_larger ? std::move(if_larger) : std::move(member.reservation_);
  });
  Detach([self = shared_from_this(), setup = std::move(setup), size]() mutable {
    const Result<AgentWatch> watch = self->Bind(std::exchange(setup, {}), size);
    self->Monitor(watch, 0);
  });
}

Result<Guest::AgentWatch> Guest::Bind(const agent::Setup& setup, const Size& size) {
  const auto start = Clock::now();
  agent::Request request;
  agent::Resume& as = *request.mutable_claim()->mutable_as();
  *as.mutable_setup() = setup;
  as.mutable_watch()->set_incidents(true);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<MicroVm> micro_vm = vm_;
  if (!micro_vm) return Fail("it was deleted");
  as.set_generation(record_.vm().generation());
  *as.mutable_interface() = micro_vm->network().interface();
  TRY(ApplyFence());
  TRY(Because(Failure::START_FAILED, micro_vm->network().Configure(NetworkConfig())));
  lock.unlock();

  TRY(ApplyRateLimits(*micro_vm));
  TRY(GrowTo(size));
  AgentWatch agent = TRY(micro_vm->OpenAgentChannel());
  TRY(agent->Send(request, After(kIdentityTimeout)));
  KeepLineage();
  const agent::Ready ready = TRY(AwaitReady(*agent, ReadyDeadline(setup)));
  Update([&](Vm& vm) {
    vm.set_state(Vm::RUNNING);
    Vm::Timings& timings = *vm.mutable_timings();
    timings.set_total_us(MicrosSince(start));
    timings.set_readiness_us(std::min(ready.readiness_us(), timings.total_us()));
    timings.set_identity_us(timings.total_us() - timings.readiness_us());
  });
  return agent;
}

Result<Guest::AgentWatch> Guest::Restore(const LoadOrigin& load_origin, const agent::Setup& setup) {
  Startup startup;
  const Origin origin = TRY(RestoreFrozen(load_origin, startup));
  TRY(GrowTo(origin.size));
  agent::Resume resume;
  *resume.mutable_setup() = setup;
  resume.set_same_machine(origin.same_machine);
  resume.mutable_command()->mutable_args()->Add(origin.command.begin(), origin.command.end());
  TRY(SendResume(startup, std::move(resume)));
  // While the guest is busy with that.
  KeepLineage();
  return AwaitRunning(startup, setup);
}

Result<Origin> Guest::RestoreFrozen(const LoadOrigin& load_origin, Startup& startup) {
  Origin origin = TRY(load_origin());
  startup.timings.set_template_us(startup.EndPhase());
  {
    const std::scoped_lock lock(mutex_);
    const SnapshotMetadata& metadata = origin.snapshot->metadata;
    if (origin.keep_loaded) origin_ = origin.snapshot;
    if (!origin.own_state) *record_.mutable_inherited_egress() = metadata.egress();
    Vm& vm = *record_.mutable_vm();
    if (!origin.own_state && !origin.same_machine && !unlisted_ && !deleted_) {
      lineage_ = deps_.ancestors.Descend(vm.ref(), origin.snapshot, origin.lineage);
    }
    *vm.mutable_shape() = metadata.shape();
    vm.set_generation(metadata.generation());
    vm.set_image_digest(metadata.image_digest());
    vm.set_branch(origin.branch.empty() ? metadata.branch() : origin.branch);
    vm.set_holds_secrets(vm.holds_secrets() || metadata.holds_secrets());
    if (vm.restart_policy() == agent::INHERITED) vm.set_restart_policy(metadata.restart_policy());
    vm.set_gate_warning(origin.snapshot->gate_warning);
  }
  startup.turn = deps_.dormant.AwaitTurn(record().vm().ref().ns());
  const std::shared_ptr<MicroVm> micro_vm = TRY(deps_.dormant.Take());
  TRY(AttachVm(micro_vm));
  TRY(ApplyRateLimits(*micro_vm));
  startup.restored = TRY(micro_vm->Restore(*origin.snapshot));
  startup.timings.set_restore_us(startup.EndPhase());
  return origin;
}

Result<> Guest::AttachVm(const std::shared_ptr<MicroVm>& micro_vm) {
  Network& network = micro_vm->network();
  const std::scoped_lock lock(mutex_);
  if (deleted_) return Fail("it was deleted");
  vm_ = micro_vm;
  record_.set_vmm(micro_vm->name());
  record_.set_network_slot(network.slot());
  record_.mutable_vm()->set_address(FormatAddress(network.interface().address()));
  TRY(ApplyFence());
  // Only the operator can give it the values for headers that it has inherited.
  if (record_.inherits_headers()) Publish();
  return Because(Failure::START_FAILED, network.Configure(NetworkConfig()));
}

Result<> Guest::SendResume(Startup& startup, agent::Resume resume) {
  resume.set_entropy(TRY(RandomBytes(32)));
  resume.set_restored_at_unix_ns(startup.restored.at_unix_ns);
  resume.mutable_watch()->set_incidents(true);
  {
    const std::scoped_lock lock(mutex_);
    if (!vm_) return Fail("it was deleted");
    resume.set_generation(record_.vm().generation());
    *resume.mutable_interface() = vm_->network().interface();
  }
  agent::Request request;
  *request.mutable_resume() = std::move(resume);
  return Because(Failure::IDENTITY_TIMEOUT,
                 startup.restored.agent->Send(request, After(kIdentityTimeout))
                     .In("the guest did not take its new identity"));
}

Result<Guest::AgentWatch> Guest::AwaitRunning(Startup& startup, const agent::Setup& setup,
                                              std::optional<Deadline> patience) {
  AgentChannel& agent = *startup.restored.agent;
  Vm::Timings& timings = startup.timings;
  const Deadline deadline = patience.value_or(After(kIdentityTimeout));
  agent.AwaitAnswer(After(kLongestTurn));
  startup.turn.reset();
  agent::IdentityReport identity;
  const Result<> reset = AwaitIdentity(agent, setup.identity(), deadline, identity);
  timings.set_identity_us(startup.EndPhase());
  {
    const std::scoped_lock lock(mutex_);
    // A guest that doesn't answer keeps its ID for the next attempt.
    if (identity.machine_id().empty())
      identity.set_machine_id(record_.vm().identity().machine_id());
    *record_.mutable_vm()->mutable_identity() = identity;
  }
  TRY(reset);

  const agent::Ready ready = TRY(AwaitReady(agent, patience.value_or(ReadyDeadline(setup))));
  const uint64_t rest = startup.EndPhase();
  timings.set_hooks_us(std::min(ready.hooks_us(), rest));
  timings.set_readiness_us(std::min(ready.readiness_us(), rest));
  timings.set_total_us(MicrosSince(startup.began));
  Update([&](Vm& vm) {
    vm.set_state(Vm::RUNNING);
    *vm.mutable_timings() = timings;
  });
  deps_.metrics.Record(timings);
  return std::move(startup.restored.agent);
}

void Guest::MonitorInBackground(AgentWatch watch) {
  const std::scoped_lock lock(mutex_);
  Detach([self = shared_from_this(), watch = Result<AgentWatch>(std::move(watch)),
          incarnation = incarnation_] { self->Monitor(watch, incarnation); });
}

void Guest::Monitor(const Result<AgentWatch>& watch, uint64_t incarnation) {
  std::unique_lock lock(mutex_);
  if (incarnation != incarnation_) return;
  const std::weak_ptr<MicroVm> monitored = vm_;
  const Result<MicroVm::AwaitExit> await_exit = vm_ ? vm_->WatchExit() : Fail("no VMM");
  lock.unlock();

  for (uint64_t count = 0; watch && *watch; ++count) {
    if (count >= kUnpacedReports && (!await_exit || (*await_exit)(After(kReportInterval)))) break;
    const Result<agent::Response> report = (*watch)->Receive(kNoDeadline);
    if (!report) break;
    Update([&](Vm& vm) {
      if (incarnation == incarnation_) ApplyAgentReport(*report, vm);
    });
  }
  if (watch && !await_exit) return LogWarning("can't watch a VM: ", await_exit.error().message);
  const bool exited = await_exit && (*await_exit)(watch ? kNoDeadline : After(kExitGrace));

  Error why = watch ? Error() : watch.error();
  if (const auto held = monitored.lock(); held && exited) {
    why = Because(Failure::GUEST_EXITED, held->ExitReason());
  } else if (held) {
    why = BlameStall(*held, why);
  }
  lock.lock();
  if (incarnation != incarnation_) return;
  ++incarnation_;
  std::shared_ptr<MicroVm> last = std::move(vm_);
  SnapshotRef origin = std::move(origin_);
  reservation_.reset();
  const bool expected = deleted_, keeps_disks = disks_ != nullptr;
  lock.unlock();
  // Others may still hold it, and its disks must not change any more.
  if (last && keeps_disks && !exited) last->Stop();
  last.reset();
  origin.reset();
  if (!expected) MarkEnded(why);
}

void Guest::MarkEnded(const Error& why) {
  LogWarning(KeyOf(record().vm().ref()), " ended: ", ToFailure(why).message());
  Update([&](Vm& vm) {
    vm.set_state(Vm::ENDED);
    record_.clear_manifest();
    record_.clear_resuming();
    vm.clear_growing_to();
    (void)ForwardPorts({});
    *vm.mutable_failure() = ToFailure(why);
  });
}

void Guest::Abort() {
  std::unique_lock lock(mutex_);
  deleted_ = true;
  const std::shared_ptr<MicroVm> micro_vm = vm_;
  const std::shared_ptr<Guest> successor = successor_;
  lock.unlock();
  if (successor) successor->Abort();
  if (micro_vm) micro_vm->Stop();
}

void Guest::Delete() {
  Abort();
  const std::scoped_lock alone(changing_);
  std::unique_lock lock(mutex_);
  std::shared_ptr<MicroVm> micro_vm = std::move(vm_);
  const std::shared_ptr<KeptDisks> disks = std::move(disks_);
  const Lineage lineage = std::move(lineage_);
  const Ref ref = record_.vm().ref();
  reservation_.reset();
  forwarder_.reset();
  credentials_.Clear();
  lock.unlock();
  micro_vm.reset();
  deps_.store.RemoveVmState(ref);
  deps_.vm_journal.Remove(ref);
  deps_.broadcaster.RemoveVm(ref);
}

VmRecord Guest::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

bool Guest::Alive() const {
  const Result<std::shared_ptr<MicroVm>> micro_vm = RunningVm();
  return micro_vm && !(*micro_vm)->Exited();
}

SnapshotMetadata Guest::metadata() const {
  const std::scoped_lock lock(mutex_);
  const Vm& vm = record_.vm();
  SnapshotMetadata metadata;
  *metadata.mutable_shape() = vm.shape();
  metadata.set_image_digest(vm.image_digest());
  metadata.set_generation(vm.generation());
  *metadata.mutable_egress() = egress();
  metadata.set_branch(vm.branch());
  metadata.set_holds_secrets(vm.holds_secrets());
  metadata.set_guest_kernel(vm.identity().kernel());
  metadata.set_restart_policy(vm.restart_policy());
  return metadata;
}

Result<std::shared_ptr<MicroVm>> Guest::RunningVm() const {
  const std::scoped_lock lock(mutex_);
  if (deleted_ || !vm_ || record_.vm().state() != Vm::RUNNING) {
    return Because(Failure::SOURCE_NOT_RUNNING, Cat(record_.name(), " is not running"));
  }
  return vm_;
}

Result<std::shared_ptr<MicroVm>> Guest::PresentVm() const {
  const std::scoped_lock lock(mutex_);
  if (deleted_ || !vm_) return Fail("it has ended");
  return vm_;
}

Result<CaptureResult> Guest::CaptureStopped(const CaptureRequest& request, CaptureNote note) {
  const VmRecord source = record();
  CaptureResult made;
  if (request.from_disks()) {
    made.snapshot = TRY(BootFromDisks(source.vm().shape()));
    *note.mutable_metadata()->mutable_shape() = made.snapshot.metadata.shape();
  } else {
    made.snapshot = TRY(deps_.store.Load(source.vm().ref(), source.manifest(), request.keys()));
    TRY(Unbundle(made.snapshot));
  }
  made.at_unix_ns = UnixNanos();
  made.report.set_background_copy(true);
  note.set_gate_warning(made.snapshot.gate_warning);
  Keeper& keeper = deps_.host.hypervisor.keeper();
  if (const Result<> put = keeper.Put(note, made); !put) return keeper.Claim(note, put.error());
  return keeper.Claim(note, std::move(made));
}

Result<CaptureResult> Guest::Capture(const CaptureRequest& request, bool for_branch) {
  const std::shared_lock steady(changing_);
  if (RunningVm()) TRY(GrowMachine());
  const VmRecord source = record();
  const Vm& vm = source.vm();
  if (vm.holds_secrets() && !request.holds_secrets()) {
    return Because(Failure::SOURCE_NOT_RUNNING, Cat(source.name(), " has just been given secrets"));
  }
  CaptureNote note;
  *note.mutable_ref() = request.ref();
  note.set_for_branch(for_branch);
  note.set_source(request.source());
  *note.mutable_metadata() = metadata();
  note.mutable_metadata()->set_generation(vm.generation() + 1);
  note.mutable_metadata()->set_holds_secrets(request.holds_secrets());
  if (request.from_disks() ? vm.keeps_disks() : vm.state() == Vm::SUSPENDED) {
    return CaptureStopped(request, std::move(note));
  }
  // What it has written stays behind in the snapshot, and it can write as much again.
  TRY(deps_.capacity.CheckFree(deps_.capacity.ShareOf(vm.shape())));
  const std::shared_ptr<MicroVm> micro_vm = TRY(RunningVm());
  CaptureResult result = TRY(deps_.host.hypervisor.keeper().Claim(note, micro_vm->Capture(note)));
  Update([](Vm& each) { each.set_captures(each.captures() + 1); });
  deps_.metrics.Record(result.report, result.snapshot.state);
  return result;
}

Result<vmm::Usage> Guest::Inspect() const { return TRY(RunningVm())->Inspect(); }

void Guest::SetPullProgress(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (deleted_ || record_.vm().pull_progress() == text) return;
  record_.mutable_vm()->set_pull_progress(text);
  Publish();
}

void Guest::Update(const std::function<void(Vm&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(*record_.mutable_vm());
  Publish();
}

Result<> Guest::JournalChange(const std::function<void(VmRecord&)>& change) {
  VmRecord changed = record_;
  change(changed);
  Result<> written = deps_.vm_journal.Write(changed.vm().ref(), changed);
  if (written) {
    record_ = std::move(changed);
  } else {
    // One of its two copies may have been written.
    Publish();
  }
  return written;
}

void Guest::Publish() {
  if (record_.vm().state() != Vm::RUNNING) record_.mutable_vm()->clear_stall();
  *record_.mutable_vm()->mutable_fence() = fence_;
  record_.mutable_vm()->set_credentials_version(credentials_.version());
  *record_.mutable_vm()->mutable_headers() = HeadersOf(egress());
  // The disks that it had go only once the journal names the new ones.
  const std::shared_ptr<KeptDisks> earlier = disks_;
  const Vm::State state = record_.vm().state();
  if (state == Vm::RUNNING && vm_) disks_ = vm_->disks();
  if (state == Vm::SUSPENDED) disks_.reset();
  if (state == Vm::ENDED && !disks_) lineage_.clear();
  NoteLineage();
  record_.set_disks_of(disks_ ? disks_->name() : "");
  record_.mutable_vm()->set_keeps_disks(disks_ && state == Vm::ENDED);
  if (deleted_ || unlisted_) return;
  if (const Result<> written = deps_.vm_journal.Write(record_.vm().ref(), record_); !written) {
    LogWarning(record_.name(), " won't survive a restart of the husk: ", written.error().message);
  }
  deps_.broadcaster.Put(record_.vm());
}

}  // namespace ramet::husk
