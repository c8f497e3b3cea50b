// One sandbox on its node, from its start to its deletion. It has one VM at a time, and none while
// it is suspended: a resumption or a rollback gives it a new one.
#pragma once

#include "shim/husk/network/port_forwarder.h"
#include "shim/husk/sandbox/dependencies.h"

namespace ramet::husk {

// What a VM is restored from.
struct Origin {
  SnapshotRef snapshot;
  // Started in a VM that comes from a template.
  std::vector<std::string> command;
  // The name of the Branch that the snapshot is, if it is one.
  std::string branch;
  // It is a template or a Branch, which later starts will share if it stays loaded.
  bool keep_loaded = false;
  // It is the guest's own suspended state.
  bool own_state = false;
  // It is a checkpoint of the same sandbox, which the guest goes on being.
  bool same_machine = false;
  // What the VM grows to before its workload runs.
  Size size;
  // That of the snapshot's source, as far as this node has it.
  Lineage lineage;
};
// It may take long, as when an image has to be pulled.
using LoadOrigin = std::function<Result<Origin>()>;

// A sandbox or a Branch at one instant.
struct Sighting {
  SnapshotRef snapshot;
  Lineage lineage;
};

// The VMM that a journaled record says should still live, or empty.
std::string LiveVmmOf(const VmRecord& record);

// Each has a thread that starts its VM and then waits for that to end. Thread-safe.
class Guest : public std::enable_shared_from_this<Guest> {
 public:
  Guest(Dependencies& deps, VmRecord record) : deps_(deps), record_(std::move(record)) {}

  // One of these four, once. Start and Claim return at once, and watchers are told the rest.
  void Start(LoadOrigin load_origin, agent::Setup setup, Capacity::Reservation reservation = {});
  // Starts it as a pool's member, which is neither listed nor journaled, and returns when it runs.
  Result<> StartAsMember(const LoadOrigin& load_origin, Capacity::Reservation reservation);
  // Takes over a member's VM.
  void Claim(Guest& member, agent::Setup setup, const Size& size, Capacity::Reservation if_larger);
  // Carries on from an earlier husk's journal, with the record that the disk has of it, if any.
  void Adopt(const std::optional<VmRecord>& saved);

  VmRecord record() const;
  void SetPullProgress(const std::string& text);
  // Whether it has a VM whose process hasn't ended.
  bool Alive() const;
  // The keeper holds the result for the fork point or the Branch that the request's ref names.
  // Fails with SOURCE_NOT_RUNNING unless it is running or suspended.
  Result<CaptureResult> Capture(const CaptureRequest& request = {}, bool for_branch = false);
  Result<vmm::Usage> Inspect() const;
  // Returns when its process and all that it held are gone.
  void Delete();

  // In guest_suspend.cc. proto/husk.proto says what each promises.
  Result<> Suspend(const SuspendRequest& request);
  // One that is departing resumes only if the operator itself asks, and not `for_call`.
  Result<> Resume(const ResumeRequest& request, bool for_call = false);
  Result<> Rollback(const LoadOrigin& load_origin, const RollbackRequest& request);

  // In guest_growth.cc and guest_restart.cc, likewise.
  Result<> Resize(const Size& size);
  Result<> Restart(const RestartRequest& request);

  // In guest_calls.cc.
  // Counts a user's call for as long as the result lives, or fails if there are too many.
  Result<std::shared_ptr<void>> AdmitCall(const agent::Request& request);
  // With `wake`, a suspended guest is first resumed.
  Result<Fd> ConnectToAgent(const ResumeRequest* wake = nullptr);
  // Its VMM's log, and a descriptor that is readable once that VMM has ended.
  Result<std::pair<Fd, Fd>> OpenConsole() const;

  // In guest_files.cc.
  // It has none while it is suspended.
  Lineage lineage() const;
  // As it is now, whether it runs, is suspended, or has ended and keeps its disks.
  Result<Sighting> Look(const Keys& keys);
  // Records that it holds secrets, before it is given any.
  Result<> AdmitSecrets();

  // In guest_network.cc. Without rules of its own it has those that it inherited.
  Result<> SetEgress(const std::optional<Egress>& egress);
  Result<> SetCredentials(const Credentials& credentials);
  Result<> SetPorts(const SetPortsRequest& request);
  Decisions ListDecisions() const;

  // In guest_fence.cc.
  Result<> SetFence(const SetFenceRequest& request);
  // Takes note of the time, and of when the husk sent a renewal of its Lease that has succeeded.
  // Returns whether it has a fence.
  bool UpdateFence(std::optional<Clock::time_point> lease_renewed = std::nullopt);
  // Fails unless it may serve.
  Result<> CheckFence() const;

  // In guest_limits.cc. Renews its VM's limits, and publishes and returns whether that is stalled.
  bool Regulate();

 private:
  // The connection on which the agent reports the command's exit, and incidents. It may be null.
  using AgentWatch = std::unique_ptr<AgentChannel>;

  // A VM on its way from a snapshot to running.
  struct Startup {
    Clock::time_point began = Clock::now();
    Clock::time_point phase_began = began;
    Vm::Timings timings;
    DormantPool::Turn turn;
    Restored restored;

    // Begins the next phase, and returns the microseconds that this one took.
    uint64_t EndPhase() { return MicrosSince(std::exchange(phase_began, Clock::now())); }
  };

  // Restores the origin in a dormant VMM, and returns when the guest is ready. Its three steps
  // follow.
  Result<AgentWatch> Restore(const LoadOrigin& load_origin, const agent::Setup& setup);
  Result<Origin> RestoreFrozen(const LoadOrigin& load_origin, Startup& startup);
  // Adds a new seed, the time and the address, and lets the workload run.
  Result<> SendResume(Startup& startup, agent::Resume resume);
  // Without `patience`, the identity and the setup each have their usual time.
  Result<AgentWatch> AwaitRunning(Startup& startup, const agent::Setup& setup,
                                  std::optional<Deadline> patience = std::nullopt);
  // Makes it this guest's VM, under this guest's network rules.
  Result<> AttachVm(const std::shared_ptr<MicroVm>& micro_vm);
  // Gives a claimed member its name, variables and secrets.
  Result<AgentWatch> Bind(const agent::Setup& setup, const Size& size);
  // Waits for the VM to end, and records why, unless the guest has left that VM meanwhile. After a
  // start that has failed, it ends the VM.
  void Monitor(const Result<AgentWatch>& watch, uint64_t incarnation);
  void MonitorInBackground(AgentWatch watch);
  void MarkEnded(const Error& why);
  // Stops its VM, and keeps any other from starting.
  void Abort();
  Result<std::shared_ptr<MicroVm>> RunningVm() const;
  // Running or starting.
  Result<std::shared_ptr<MicroVm>> PresentVm() const;
  // Of its saved state, or of its disks.
  Result<CaptureResult> CaptureStopped(const CaptureRequest& request, CaptureNote note);
  // Changes the record, and publishes it.
  void Update(const std::function<void(Vm&)>& change);
  // Gives the record to the journal and the watchers. Needs `mutex_`, as does the next.
  void Publish();
  // Changes the record only if the journal takes the change. Watchers are told nothing.
  Result<> JournalChange(const std::function<void(VmRecord&)>& change);
  SnapshotMetadata metadata() const;

  // In guest_suspend.cc.
  Result<bool> IsIdle(const MicroVm& micro_vm, uint64_t timeout_ms);
  Result<> SaveAndStop(MicroVm& micro_vm, const SuspendRequest& request,
                       const std::vector<SnapshotRef>& ancestors);
  // Stores a change to the record of a suspended guest. Needs `mutex_`.
  Result<> RewriteSavedRecord();
  // Starts a second VM, unlisted, which takes the place of the present one if it gets ready.
  // `reservation` is for a guest that has none.
  Result<> Replace(VmRecord record, Capacity::Reservation reservation,
                   const std::function<Result<AgentWatch>(Guest& successor)>& start);
  // SendResume, for a guest that goes on as the machine that it was.
  Result<> SendThaw(Startup& startup, bool signal);
  // For a thaw that has gone unconfirmed. The guest counts as running unless its VMM has exited,
  // since that has the only state which may run.
  Result<AgentWatch> AssumeThawed(Startup& startup, const Error& why);
  // Passes on the result of a resumption, and ends the guest if that has spent its state in vain.
  Result<> EndResumption(Result<> resumed);

  // In guest_growth.cc.
  // A reservation for `to` that is to take the place of one for `from`.
  Result<Capacity::Reservation> ReserveGrowth(const Shape& from, const Shape& to);
  // For a VM that is starting.
  Result<> GrowTo(const Size& size);
  // The two halves of the growth that the record has begun. Only after the first is the shape in
  // the record known to be the VM's.
  Result<> GrowMachine();
  Result<> GrowGuest();

  // In guest_restart.cc.
  void ShutDown(std::shared_ptr<MicroVm> micro_vm);
  // For a guest that has ended: one that has just booted from its disks, and has started nothing.
  Result<Snapshot> BootFromDisks(const Shape& shape);
  Result<AgentWatch> Reboot(const Shape& shape, agent::Setup setup);

  // In guest_files.cc.
  Result<Sighting> LoadSavedState(const Keys& keys) const;
  // The same, and the guest has its lineage again.
  Result<SnapshotRef> Reawaken(const Keys& keys);
  void KeepLineage() const;
  // Copies the names into the record. Needs `mutex_`.
  void NoteLineage();

  // In guest_recovery.cc.
  // For a guest with no VMM. If it has no saved state either, it has ended.
  void AdoptSavedState(std::optional<VmRecord> saved, const Error& otherwise);
  // These two need `changing_`.
  void FinishResumption(const std::shared_ptr<MicroVm>& micro_vm,
                        const Capacity::Reservation& reservation);
  // Finds out whether the VMM was stopped for the suspension that was under way.
  void SettleSuspension(MicroVm& micro_vm);

  // In guest_fence.cc. All need `mutex_`.
  Deadline LapsesAt() const;
  Deadline ServesUntil() const;
  // To the networks of its VM and of its successor's.
  Result<> ApplyFence();

  // In guest_limits.cc.
  Result<> ApplyRateLimits(MicroVm& micro_vm) const;
  // Why a start has failed: its VM's stall if it has one, since that will pass.
  Error BlameStall(MicroVm& micro_vm, const Error& otherwise) const;

  // In guest_network.cc. All but the last two need `mutex_`.
  // As they are in force, and with all else that its network needs.
  Egress egress() const;
  proxy::Guest NetworkConfig() const;
  Result<> ForwardPorts(std::vector<Vm::Port> wanted);
  void ReopenPorts();
  Result<> AdmitClient(uint16_t port, Address client);
  Result<PortForwarder::Connection> Dial(uint16_t port, Address client);

  Dependencies& deps_;
  // Held alone while the VM is being suspended or replaced, and shared by those who use it.
  SharedMutex changing_;

  mutable std::mutex mutex_;  // Guards the rest.
  VmRecord record_;
  // Publish copies it into the record, of which a suspension or a resumption has an older copy.
  Fence fence_ = record_.vm().fence();
  Clock::time_point lease_renewed_ = deps_.lease_renewed;
  std::shared_ptr<MicroVm> vm_;
  // Of the latest VM in which its workload ran, unless it is suspended.
  std::shared_ptr<KeptDisks> disks_;
  // Rises each time that it leaves a VM, which tells that VM's monitor that the end is no news.
  uint64_t incarnation_ = 0;
  // While it runs: its origin, if that is to stay loaded, and its share of the node's memory.
  SnapshotRef origin_;
  Capacity::Reservation reservation_;
  Lineage lineage_ = deps_.ancestors.Find(record_.ancestors());
  Credentials credentials_;
  std::unique_ptr<PortForwarder> forwarder_;
  // Clients of its ports that wait to be listed.
  std::atomic<int> strangers_ = 0;
  // The holder of the second VM, during Replace.
  std::shared_ptr<Guest> successor_;
  Clock::time_point last_call_;
  int open_calls_ = 0;
  // It is a successor or a pool's member, so neither the journal nor the watchers are told of it.
  bool unlisted_ = false;
  bool deleted_ = false;
  bool warned_of_old_vmm_ = false;
};

}  // namespace ramet::husk
