// Booting a guest again from its own disks.
//
// A VMM boots them, repairs them and is captured, just as for a template, and another restores
// that. Until the workload may run, the disks that are kept are still the old VM's, so a failure or
// a husk's death at any point leaves a guest that has ended and can be restarted.

#include "lib/base/log.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/sandbox/guest.h"
#include "shim/husk/sandbox/handshake.h"

namespace ramet::husk {
namespace {

constexpr std::chrono::nanoseconds kLongRun = std::chrono::minutes(10);

void BeginReboot(Vm& vm, const std::string& token) {
  Vm::Reboots& reboots = *vm.mutable_reboots();
  const bool asked = !token.empty() && token != reboots.token();
  const bool soon = UnixNanos() - reboots.at_unix_ns() < kLongRun.count();
  reboots.set_streak(soon && !asked ? reboots.streak() + 1 : 1);
  reboots.set_at_unix_ns(UnixNanos());
  // Otherwise this attempt's cause would be the failure of the last.
  if (vm.failure().reason() == Failure::GUEST_EXITED) reboots.set_cause(vm.failure().message());
  if (asked) reboots.set_token(token);
  vm.set_state(Vm::STARTING);
  vm.clear_failure();
  vm.clear_command_exit();
  vm.clear_incidents();
}

}  // namespace

Result<> Guest::Restart(const RestartRequest& request) {
  const std::scoped_lock alone(changing_);
  if (RunningVm()) TRY(GrowMachine());
  const Vm vm = record().vm();
  Result<std::shared_ptr<MicroVm>> running = RunningVm();
  const bool asked = !request.token().empty() && request.token() != vm.reboots().token();
  if (running ? !asked : !vm.keeps_disks()) {
    Update([](Vm&) {});
    return {};
  }
  if (running && !(*running)->disks()) {
    return Because(Failure::INTERNAL,
                   "the keeper has lost hold of its disks; suspend and resume it");
  }

  Shape shape = GrownAtBoot(vm.shape(), request.start().size());
  const Shape held = running ? vm.shape() : Shape();
  Result<Capacity::Reservation> reservation = ReserveGrowth(held, shape);
  if (!reservation) reservation = ReserveGrowth(held, shape = vm.shape());
  TRY(reservation);
  if (running) ShutDown(*std::move(running));

  uint64_t incarnation = 0;
  Update([&](Vm& each) {
    BeginReboot(each, request.token());
    reservation_ = *std::move(reservation);
    incarnation = incarnation_;
  });
  Result<AgentWatch> watch = Reboot(shape, request.start().setup());
  if (!watch) {
    Monitor(watch, incarnation);
    return watch.error();
  }
  MonitorInBackground(*std::move(watch));
  return {};
}

void Guest::ShutDown(std::shared_ptr<MicroVm> micro_vm) {
  if (const Result<> asked = AskToShutDown(*micro_vm); !asked) {
    LogWarning(record().name(), " is stopped as it is: ", asked.error().message);
  }
  std::unique_lock lock(mutex_);
  ++incarnation_;
  vm_.reset();
  const SnapshotRef origin = std::move(origin_);
  lock.unlock();
  std::exchange(micro_vm, nullptr)->Stop();
  MarkEnded(Because(Failure::GUEST_EXITED, "it was asked to restart"));
}

Result<Snapshot> Guest::BootFromDisks(const Shape& shape) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<KeptDisks> kept = disks_;
  const Shape had = record_.vm().shape();
  lock.unlock();
  if (!kept) return Fail("it was deleted");
  const Snapshot disks = TRY(Because(Failure::SNAPSHOT_CORRUPT, kept->Read(had)));
  const Capacity::Reservation booting = TRY(deps_.capacity.ReserveForBoot(shape));
  return TRY(deps_.dormant.Take())->BootAgain(disks, shape);
}

Result<Guest::AgentWatch> Guest::Reboot(const Shape& shape, agent::Setup setup) {
  const auto boot = [&]() -> Result<Origin> {
    Snapshot booted = TRY(BootFromDisks(shape));
    const Shape actual = booted.metadata.shape();
    booted.metadata = metadata();
    *booted.metadata.mutable_shape() = actual;
    return Origin{.snapshot = std::make_shared<const Snapshot>(std::move(booted)),
                  .own_state = true};
  };
  // What its hooks did is on its disk. The host name that it preserved was only in memory.
  setup.clear_hooks();
  if (setup.identity() == agent::PRESERVE) setup.set_identity(agent::BEST_EFFORT);
  agent::Resume resume;
  *resume.mutable_setup() = setup;
  const Vm before = record().vm();
  resume.mutable_setup()->set_restart_policy(before.restart_policy());
  resume.mutable_reboot()->set_machine_id(before.identity().machine_id());
  resume.mutable_reboot()->set_command_restarts(before.command_restarts());

  Startup startup;
  TRY(RestoreFrozen(boot, startup));
  const std::shared_ptr<KeptDisks> next = TRY(PresentVm())->disks();
  if (const std::scoped_lock lock(mutex_); !deleted_) {
    TRY(JournalChange([&](VmRecord& each) { each.set_disks_of(next->name()); }));
    disks_ = next;
    record_.mutable_vm()->mutable_reboots()->set_count(before.reboots().count() + 1);
  }
  TRY(SendResume(startup, std::move(resume)));
  return AwaitRunning(startup, setup);
}

}  // namespace ramet::husk
