#include "shim/husk/vmm/kvm_hypervisor.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "lib/base/file.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/kvm/processor.h"
#include "shim/husk/vmm/agent_socket.h"
#include "shim/husk/vmm/boot.h"
#include "shim/husk/vmm/keeper_process.h"
#include "shim/husk/vmm/regulate.h"
#include "shim/store/confinement.h"

namespace ramet::husk {
namespace {

class KvmMicroVm final : public MicroVm {
 public:
  KvmMicroVm(const Options& options, const Fd& modules, KeeperProcess& keeper,
             std::shared_ptr<KeptDisks> disks, std::unique_ptr<Network> network,
             std::unique_ptr<VmmProcess> vmm)
      : options_(options),
        modules_(modules),
        keeper_(keeper),
        disks_(std::move(disks)),
        network_(std::move(network)),
        vmm_(std::move(vmm)) {}

  const std::string& name() const override { return vmm_->name(); }
  Network& network() const override { return *network_; }

  Result<Snapshot> BootTemplate(const store::Image& image, const Shape& shape) override {
    return husk::BootTemplate(options_, *vmm_, image, modules_, shape);
  }
  Result<Snapshot> BootAgain(const Snapshot& disks, const Shape& shape) override {
    return husk::BootAgain(options_, *vmm_, disks, modules_, shape);
  }
  Result<Restored> Restore(const Snapshot& snapshot) override {
    return RestoreVmm(options_, *vmm_, snapshot);
  }
  Result<CaptureResult> Capture(const CaptureNote& note) override {
    // The Branch is only larger if the guest is slow, or too old for this.
    if (note.for_branch()) (void)Scrub();
    return keeper_.Capture(*vmm_, note);
  }
  Result<CaptureResult> CaptureAndHold(const Shape& shape) override {
    return CaptureVmm(options_, *vmm_, shape, /*hold=*/true);
  }
  Result<> Grow(const Shape& shape) override {
    TRY(vmm_->cgroup().AllowMemory(shape));
    vmm::Request request;
    request.mutable_grow()->set_memory_bytes(shape.memory_bytes());
    request.mutable_grow()->set_disk_bytes(shape.disk_bytes());
    const vmm::Reply reply = TRY(vmm_->Call(request, {}, After(kCaptureTimeout)));
    if (reply.code() != vmm::Reply::OK) return Error{reply.error(), EINVAL};
    return {};
  }
  std::shared_ptr<KeptDisks> disks() const override { return disks_; }
  void Stop() override { vmm_->Stop(); }

  bool Exited() const override { return !!Poll(vmm_->exit_fd(), POLLIN, Clock::now()); }
  Result<AwaitExit> WatchExit() const override {
    return AwaitExit([pidfd = std::make_shared<Fd>(TRY(OpenPidFd()))](Deadline deadline) {
      return !!Poll(pidfd->get(), POLLIN, deadline);
    });
  }
  std::string ExitReason() const override { return vmm_->ExitReason(); }

  Result<vmm::Usage> Inspect() const override {
    vmm::Request request;
    request.mutable_inspect();
    return TRY(vmm_->Call(request, {}, After(std::chrono::seconds(10)))).usage();
  }

  Result<std::optional<Failure>> Regulate(const RateLimits& limits, Deadline deadline) override {
    return RegulateVmm(options_, *vmm_, limits, deadline);
  }

  Result<std::unique_ptr<AgentChannel>> OpenAgentChannel() const override {
    Fd socket = TRY(OpenAgentSocket());
    return {std::make_unique<AgentSocket>(std::move(socket))};
  }
  Result<Fd> OpenAgentSocket() const override { return vmm_->ConnectToAgent(); }
  Result<Fd> OpenConsoleLog() const override { return Open(vmm_->log_path(), O_RDONLY); }
  Result<Fd> OpenPidFd() const override { return Duplicate(vmm_->exit_fd()); }

 private:
  Result<agent::Response> Scrub() const {
    const Deadline deadline = After(std::chrono::seconds(5));
    AgentSocket agent(TRY(OpenAgentSocket()));
    agent::Request request;
    request.mutable_scrub();
    TRY(agent.Send(request, deadline));
    return agent.Receive(deadline);
  }

  const Options& options_;
  const Fd& modules_;
  KeeperProcess& keeper_;
  const std::shared_ptr<KeptDisks> disks_;
  // The VMM holds the network's tap, so it ends first.
  const std::unique_ptr<Network> network_;
  const std::unique_ptr<VmmProcess> vmm_;
};

class KvmHypervisor final : public Hypervisor {
 public:
  KvmHypervisor(const Options& options, Fd modules, std::unique_ptr<Networks> networks)
      : options_(options), modules_(std::move(modules)), networks_(std::move(networks)) {}

  Result<Processor> SelfTest() override {
    const Processor processor = TRY(NodeProcessor());
    TRY(keeper_.Start());
    TRY(BootOnce());
    return options_.skip_load_gate ? Processor() : processor;
  }

  size_t processors() const override { return std::thread::hardware_concurrency(); }

  int64_t AvailableMemory() const override {
    constexpr std::string_view kField = "MemAvailable:";
    const Result<std::string> text = ReadFile("/proc/meminfo");
    const size_t at = text ? text->find(kField) : std::string::npos;
    if (at == std::string::npos) return 0;
    return std::strtoll(text->c_str() + at + kField.size(), nullptr, 10) << 10;
  }

  Keeper& keeper() override { return keeper_; }

  Result<> SetNetworkSettings(const NetworkSettings& settings) override {
    return networks_->SetSettings(settings);
  }
  std::string AddressClash() const override { return networks_->Clash(); }
  proxy::Usage ProxyUsage() const override { return networks_->Usage(); }

  Result<std::unique_ptr<MicroVm>> Spawn() override {
    std::unique_ptr<Network> network = TRY(networks_->Make());
    std::unique_ptr<VmmProcess> vmm = TRY(VmmProcess::Spawn(options_, *network));
    TRY(GiveGauges(options_, *vmm));
    std::shared_ptr<KeptDisks> disks = TRY(keeper_.KeepDisks(*vmm));
    return {std::make_unique<KvmMicroVm>(options_, modules_, keeper_, std::move(disks),
                                         std::move(network), std::move(vmm))};
  }

  Result<std::unique_ptr<MicroVm>> Adopt(const std::string& name, uint32_t network_slot,
                                         const proxy::Guest& guest) override {
    auto vmm = TRY(Because(Failure::GUEST_EXITED, VmmProcess::Adopt(options_, name)));
    std::unique_ptr<Network> network = TRY(networks_->Adopt(network_slot, guest));
    return {std::make_unique<KvmMicroVm>(options_, modules_, keeper_, AdoptDisks(name),
                                         std::move(network), std::move(vmm))};
  }

  std::shared_ptr<KeptDisks> AdoptDisks(const std::string& name) override {
    return keeper_.AdoptDisks(name);
  }
  void DropDisksBut(const std::set<std::string>& names) override { keeper_.DropDisksBut(names); }

  void EndAllBut(const std::set<std::string>& names, bool spare_guests) override {
    std::set<std::string> spared = names;
    spared.insert(kKeeperName);
    VmmProcess::Sweep(options_, spared, spare_guests);
  }

  Result<> Uninstall() override {
    VmmProcess::Sweep(options_, {});
    store::EndConfined(options_.images);
    TRY(networks_->Remove());
    TRY(RemoveTree(options_.run_directory + "/vmms"));
    TRY(RemoveTree(passed_path_));
    if (rmdir(options_.cgroup.c_str()) < 0 && errno != ENOENT) {
      return Errno("remove ", options_.cgroup);
    }
    return {};
  }

 private:
  // Some hosts offer a /dev/kvm that can't run guests, so it boots one: once for each boot of the
  // node and each guest kernel.
  Result<> BootOnce() {
    std::error_code ignored;
    const std::string subject =
        Cat(std::filesystem::file_size(options_.kernel, ignored), " ", KernelArguments(options_));
    if (const Result<std::string> passed = ReadFile(passed_path_); passed && *passed == subject) {
      return {};
    }
    const std::unique_ptr<Network> network = TRY(networks_->Make());
    const std::unique_ptr<VmmProcess> vmm = TRY(VmmProcess::Spawn(options_, *network));
    if (const Result<> booted = BootTrial(options_, *vmm); !booted) {
      return Fail("a guest did not boot: ", booted.error().message, "; check that its KVM has ",
                  "hardware support, and the husk's --kernel and --kernel-args");
    }
    return WriteFile(passed_path_, subject);
  }

  const Options& options_;
  const Fd modules_;
  const std::unique_ptr<Networks> networks_;
  KeeperProcess keeper_{options_};
  // Says what has passed the self-test since the node booted.
  const std::string passed_path_ = options_.run_directory + "/checked";
};

}  // namespace

Result<std::unique_ptr<Hypervisor>> CreateKvmHypervisor(const Options& options) {
  NetworkOptions network = options.network;
  network.namespace_path = options.run_directory + "/netns";
  network.settings_path = options.state_directory + "/network";
  std::unique_ptr<Networks> networks = TRY(Networks::Create(network));
  TRY(Cgroup::MakeParent(options));
  Fd modules = TRY(LoadModulesDisk(options));
  return {std::make_unique<KvmHypervisor>(options, std::move(modules), std::move(networks))};
}

}  // namespace ramet::husk
