#include "guest-agent/system/linux_machine.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "guest-agent/base/files.h"
#include "guest-agent/base/log.h"
#include "guest-agent/merge/commit.h"
#include "guest-agent/process/procfs.h"
#include "guest-agent/system/growth.h"
#include "guest-agent/system/identity/identity_files.h"
#include "guest-agent/system/identity/ssh_keys.h"
#include "guest-agent/system/init.h"
#include "guest-agent/system/modules.h"
#include "guest-agent/system/reboot.h"

namespace ramet::guest {
namespace {

// Well within the 30 s that the host waits for the identity report.
constexpr std::chrono::seconds kSshKeysTimeout(20);
constexpr std::chrono::seconds kTerminationGrace(10);

Result<> SetHostName(const std::string& name) {
  if (sethostname(name.data(), name.size()) < 0) return Errno("set the host name to ", name);
  return WriteHostName("", name);
}

Result<> ResetBootId() {
  if (WriteNewBootId("")) return {};
  // The workload has removed our bind mount, or mounted /proc anew.
  TRY(BindMountTmpfsFile(kBootIdPath));
  return WriteNewBootId("");
}

// Runs each identity step once at boot, which also leaves the paths that it uses in the kernel's
// cache for every later fork.
Result<> SetUpIdentityFiles(bool again) {
  for (const char* path :
       {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/machine-id", kBootIdPath}) {
    TRY(BindMountTmpfsFile(path));
  }
  if (Exists("/var/lib/dbus/machine-id")) TRY(BindMountTmpfsFile("/var/lib/dbus/machine-id"));
  TRY(SetHostName("sandbox"));
  TRY(WriteNameServer("", 0));
  TRY(WriteMachineId("", TRY(NewUuid())));
  TRY(WriteNewBootId(""));
  if (again) return {};
  TRY(ForgetCloudInstance(""));
  // Only looks the paths up, and makes no keys: all sandboxes of the template would share them.
  (void)ReplaceSshHostKeys("", [](const auto&) { return Error{}; });
  return {};
}

}  // namespace

Result<agent::Profile> LinuxMachine::Boot(const agent::Boot& request) {
  const Disks disks = TRY(FindDisks());
  if (!disks.contains(0)) return Fail("the machine has no disk 0");
  const auto found = disks.find(request.modules_disk());
  const std::string modules = found != disks.end() && found->first != 0 ? found->second : "";
  if (request.again()) TRY(RepairDisks(disks, modules));
  TRY(EnterImage(disks.at(0)));
  agent::Profile profile = request.again() ? ReadProfile(request) : agent::Profile();
  if (!request.again()) *profile.mutable_boot() = request;
  const User user = TRY(FindUser("", profile.boot().user()).In("the image's user"));
  TRY(volumes_.MountAll(profile.boot(), disks, user, /*empty=*/!request.again()));
  if (request.again()) LogFailure(UndoUnfinishedMerge(""));
  if (!request.again()) TRY(SaveProfile(profile));
  workload_ = TRY(Workload::Create());
  TRY(LimitProcesses(workload_.path()));
  incidents_ = IncidentDetector(workload_.path(), volumes_.Mounts());
  random_ = TRY(Open("/dev/urandom", O_WRONLY));
  network_ = TRY(Network::Create());
  TRY(SetUpIdentityFiles(request.again()));
  TRY(LoadModulesOnDemand(modules));
  frozen_at_ = Clock::now();
  TRY(ApplyTunables());
  return profile;
}

Result<> LinuxMachine::SaveProfile(agent::Profile profile) {
  volumes_.NoteOrder(*profile.mutable_boot());
  return WriteProfile(profile);
}

Result<> LinuxMachine::Grow(const agent::Grow& size) {
  TRY(AdoptGrowth(loop_, size));
  return LimitProcesses(workload_.path());
}

Result<> LinuxMachine::Shutdown() {
  for (const int signal : {SIGTERM, SIGKILL}) {
    kill(-1, signal);
    loop_.PollUntil([] { return waitid(P_ALL, 0, nullptr, WEXITED | WNOHANG | WNOWAIT) < 0; },
                    After(kTerminationGrace));
  }
  sync();
  return {};
}

// Not sync, which would wait for the frozen server of a FUSE file system.
Result<> LinuxMachine::Flush() {
  for (const std::string& mount : volumes_.Mounts()) {
    // The workload may have unmounted a volume, and even removed the directory.
    const Result<Fd> top = Open(mount, O_RDONLY | O_DIRECTORY);
    if (top && syncfs(top->get()) < 0) return Errno("write out ", mount);
  }
  return {};
}

Result<> LinuxMachine::Commit(const agent::Commit& request) { return CommitMerge("", request); }

Result<> LinuxMachine::Freeze(Deadline deadline) {
  // Sync before a template is captured, or every sandbox would write out the same dirty pages.
  // Nobody is waiting on a template's pause, so the time doesn't matter.
  if (!resumed_) sync();
  TRY(workload_.all().Freeze(loop_, deadline));
  frozen_at_ = Clock::now();
  return {};
}

Result<> LinuxMachine::Reseed(std::string_view entropy) {
  resumed_ = true;
  // The layout of rand_pool_info, which ends in a flexible array.
  struct {
    int bits;
    int size;
    std::array<char, 32> bytes;
  } seed{};
  seed.size = static_cast<int>(entropy.copy(seed.bytes.data(), seed.bytes.size()));
  seed.bits = seed.size * 8;
  if (ioctl(random_.get(), RNDADDENTROPY, &seed) < 0) return Errno("credit the host's entropy");
  if (ioctl(random_.get(), RNDRESEEDCRNG) < 0) return Errno("reseed the kernel's generator");
  return {};
}

std::vector<IdentityStep> LinuxMachine::IdentitySteps(const agent::Resume& request) {
  const auto unless_rebooted = [&](std::function<Result<>()> step) {
    return request.has_reboot() ? [] { return Result<>(); } : std::move(step);
  };
  return {
      {"clock", true, [&] { return SetClock(request.restored_at_unix_ns()); }},
      {"hostname", false, [&] { return SetHostName(request.setup().name()); }},
      {"machine-id", false, [&] { return SetMachineId(request.reboot().machine_id()); }},
      {"boot-id", false, ResetBootId},
      {"ssh-host-keys", false, unless_rebooted([this] { return ResetSshHostKeys(); })},
      {"cloud-init", false, unless_rebooted([] { return ForgetCloudInstance(""); })},
      {"address", true, [&] { return SetAddress(request.interface()); }},
      {"network-tables", true, [this] { return network_.FlushInheritedState(); }},
  };
}

Result<> LinuxMachine::SetClock(int64_t restored_at_unix_ns) const {
  constexpr int64_t kBillion = 1'000'000'000;
  const int64_t now =
      restored_at_unix_ns + std::chrono::nanoseconds(Clock::now() - frozen_at_).count();
  const timespec time{.tv_sec = now / kBillion, .tv_nsec = now % kBillion};
  if (clock_settime(CLOCK_REALTIME, &time) < 0) return Errno("set the clock");
  return {};
}

Result<> LinuxMachine::SetAddress(const agent::Interface& interface) {
  TRY(network_.SetAddress(interface));
  return WriteNameServer("", interface.gateway());
}

Result<> LinuxMachine::SetMachineId(const std::string& id) {
  machine_id_ = id.empty() ? TRY(NewUuid()) : id;
  return WriteMachineId("", machine_id_);
}

Result<> LinuxMachine::ResetSshHostKeys() {
  const Deadline deadline = After(kSshKeysTimeout);
  const bool replaced = TRY(ReplaceSshHostKeys("", [&](const std::vector<std::string>& args) {
    agent::Argv argv;
    argv.mutable_args()->Add(args.begin(), args.end());
    return tasks_.Run(argv, "0", hook_cgroup(), deadline);
  }));
  if (!replaced) return {};
  for (const pid_t pid : TRY(workload_.all().Processes())) {
    if (IsSshListener(pid)) kill(pid, SIGHUP);
  }
  return {};
}

Result<> LinuxMachine::SignalFork() {
  for (const pid_t pid : TRY(workload_.all().Processes())) {
    if (HandlesSignal(pid, SIGUSR2)) kill(pid, SIGUSR2);
  }
  return {};
}

}  // namespace ramet::guest
