// One simulated node: fake VMMs and disks, and on them a real husk that can be killed.
#pragma once

#include "shim/husk/node/control.h"
#include "test/sim/node/fake_images.h"
#include "test/sim/node/fake_snapshots.h"
#include "test/sim/node/fake_vmm.h"

namespace ramet::sim {

class Machine;

// What all machines share.
struct DataCenter {
  Simulation& sim;
  GuestObserver& observer;
  GuestHistory history;
  // By the addresses of their husks.
  std::map<std::string, Machine*> machines;
  // Published Branches, by digest.
  std::map<std::string, Blobs> registry;
  Deadline registry_down_until;
  bool has_had_power_cut = false;
  // Whether guests write all the time, and so stall whenever their node has no room.
  bool guests_write = false;
};

class Machine final : husk::Hypervisor, husk::Transfers {
 public:
  // One run of the husk's program. It lasts as long as the schedule.
  struct Husk {
    Process& process;
    // Both are null until it has adopted what its predecessor left.
    husk::Node* node = nullptr;
    husk::NodeControl* control = nullptr;
  };

  // Starts its husk.
  Machine(DataCenter& center, std::string name, std::string address);

  const std::string& name() const { return name_; }
  const std::string& address() const { return address_; }
  // Null unless it is serving.
  Husk* husk() const {
    return husk_->control != nullptr && !husk_->process.killed ? husk_ : nullptr;
  }
  // Notified when its husk dies, and by whoever else has news for those who are calling it.
  CondVar& changed() { return changed_; }

  const std::vector<std::shared_ptr<FakeVmm>>& vmms() const { return vmms_; }
  FakeFiles& files() { return files_; }
  FakeKeeper& keeper() override { return keeper_; }
  const FakeSnapshots& snapshots() const { return snapshots_; }
  const FakeImages& images() const { return images_; }

  // The next husk starts after `downtime`.
  void KillHusk(Clock::duration downtime);
  void CutPower(Clock::duration downtime);
  void FreezeHuskUntil(Deadline end) { husk_->process.frozen_until = end; }
  void FreezeVmmsUntil(Deadline end) { vmm_environment_.process.frozen_until = end; }
  void ExhaustMemoryUntil(Deadline end) { no_memory_until_ = end; }
  // Its guests' agents fail that identity step from now on. Empty is none.
  void FailIdentityStep(std::string step) { failing_step_ = std::move(step); }
  void SlowSelfTestTo(Clock::duration time) { self_test_time_ = time; }

 private:
  void StartHusk(Clock::duration delay);
  Result<Machine*> ReachPeer(const husk::Peer& peer);
  Result<> ReachRegistry(Clock::duration usual);
  std::optional<husk::Failure> Stall() const;

  Result<husk::Processor> SelfTest() override {
    if (self_test_time_ > Clock::duration()) Sleep(self_test_time_);
    return husk::Processor();
  }
  size_t processors() const override { return 2; }
  int64_t AvailableMemory() const override;
  Result<std::unique_ptr<husk::MicroVm>> Spawn() override;
  Result<std::unique_ptr<husk::MicroVm>> Adopt(const std::string& name, uint32_t,
                                               const husk::proxy::Guest&) override;
  Result<> SetNetworkSettings(const husk::NetworkSettings&) override { return {}; }
  std::string AddressClash() const override { return ""; }
  husk::proxy::Usage ProxyUsage() const override { return {}; }
  std::shared_ptr<husk::KeptDisks> AdoptDisks(const std::string& name) override;
  void DropDisksBut(const std::set<std::string>& names) override;
  void EndAllBut(const std::set<std::string>& names, bool spare_guests) override;
  Result<> Uninstall() override;

  Result<husk::SavedSnapshot> Fetch(const husk::Ref& ref, const husk::Peer& peer,
                                    const husk::Progress&) override;
  Result<husk::VmRecord> FetchRecord(const husk::Ref& ref, const husk::Peer& peer) override;
  Result<husk::SavedSnapshot> Pull(const husk::Ref& ref, const husk::Artifact& artifact,
                                   const husk::Progress&) override;
  Result<> Push(const husk::Ref& ref, const husk::Artifact&) override;
  Result<std::unique_ptr<husk::Upload>> BeginUpload(const husk::Ref&, const husk::Blob&) override;

  DataCenter& center_;
  Simulation& sim_ = center_.sim;
  const std::string name_;
  const std::string address_;
  FakeKeeper keeper_;
  std::string failing_step_;
  Clock::duration self_test_time_{};
  const VmmEnvironment vmm_environment_{
      sim_,    center_.history, center_.observer,          sim_.scheduler().NewProcess(name_),
      keeper_, failing_step_,   [this] { return Stall(); }};
  FakeFiles files_{sim_};
  FakeSnapshots snapshots_{sim_, files_, center_.history, center_.observer};
  FakeImages images_{[this] { return ReachRegistry(std::chrono::milliseconds(100)); },
                     [this] { return !files_.CheckSpace(); }};
  std::vector<std::shared_ptr<FakeVmm>> vmms_;
  int vmms_made_ = 0;
  Deadline no_memory_until_;
  Husk* husk_ = nullptr;
  CondVar changed_;
};

}  // namespace ramet::sim
