#include "test/sim/node/machine.h"

#include "shim/husk/base/failure.h"

namespace ramet::sim {

using namespace std::chrono_literals;

Machine::Machine(DataCenter& center, std::string name, std::string address)
    : center_(center), name_(std::move(name)), address_(std::move(address)) {
  center_.machines[address_] = this;
  StartHusk(0s);
}

void Machine::StartHusk(Clock::duration delay) {
  husk_ = new Husk{sim_.scheduler().NewProcess(name_ + " husk")};
  sim_.scheduler().Spawn(husk_->process, [this, delay, husk = husk_] {
    Sleep(delay);
    const husk::Options options{.node_name = name_,
                                .state_directory = kStateDirectory,
                                .run_directory = kRunDirectory,
                                .dormant_vmms = sim_.Below(2)};
    const Result<husk::Node*> node =
        husk::Node::Create(options, {*this, files_, snapshots_, *this, images_});
    if (!node) return sim_.Violate("settles", "a husk can't start: ", node.error().message);
    husk->node = *node;
    husk->control = new husk::NodeControl(**node);
  });
}

void Machine::KillHusk(Clock::duration downtime) {
  husk_->process.killed = true;
  for (const auto& vmm : vmms_) vmm->Release();
  changed_.NotifyAll();
  StartHusk(downtime);
}

void Machine::CutPower(Clock::duration downtime) {
  for (const auto& vmm : vmms_) {
    if (const GuestState* guest = vmm->guest()) center_.observer.OnPowerLoss(*guest);
    vmm->Kill();
  }
  // A guest whose suspension hasn't finished is no safer than one that runs.
  for (const auto& [path, folder] : snapshots_.folders()) {
    if (!folder.blobs || snapshots_.IsCommitted(path)) continue;
    center_.observer.OnPowerLoss(center_.history.Captured(folder.blobs->state));
  }
  keeper_.Clear();
  DropDisksBut({});
  center_.has_had_power_cut = true;
  files_.CutPower();
  KillHusk(downtime);
}

int64_t Machine::AvailableMemory() const {
  return Clock::now() < no_memory_until_ ? 0 : int64_t{64} << 30;
}

std::optional<husk::Failure> Machine::Stall() const {
  if (!center_.guests_write || (files_.CheckSpace() && AvailableMemory() > 0)) return std::nullopt;
  return husk::ToFailure(husk::Because(
      files_.CheckSpace() ? husk::Failure::NO_CAPACITY : husk::Failure::DISK_FULL, "no room"));
}

Result<std::unique_ptr<husk::MicroVm>> Machine::Spawn() {
  std::erase_if(vmms_, [](const auto& vmm) { return vmm->exited() && !vmm->in_escrow; });
  auto vm =
      vmms_.emplace_back(std::make_shared<FakeVmm>(vmm_environment_, Cat(++vmms_made_)))->Attach();
  Sleep(sim_.Latency(5ms));
  return vm;
}

Result<std::unique_ptr<husk::MicroVm>> Machine::Adopt(const std::string& name, uint32_t,
                                                      const husk::proxy::Guest&) {
  for (const auto& vmm : vmms_) {
    if (vmm->name() == name && !vmm->exited()) return vmm->Attach();
  }
  return husk::Because(husk::Failure::GUEST_EXITED, "its VMM is gone");
}

std::shared_ptr<husk::KeptDisks> Machine::AdoptDisks(const std::string& name) {
  const auto vmm = std::ranges::find(vmms_, name, &FakeVmm::name);
  return vmm == vmms_.end() ? nullptr : (*vmm)->AttachDisks();
}

void Machine::DropDisksBut(const std::set<std::string>& names) {
  for (const auto& vmm : vmms_) vmm->in_escrow &= names.contains(vmm->name());
}

void Machine::EndAllBut(const std::set<std::string>& names, bool spare_guests) {
  for (const auto& vmm : vmms_) {
    if (!names.contains(vmm->name()) && !(spare_guests && vmm->guest() != nullptr)) vmm->Kill();
  }
}

Result<> Machine::Uninstall() {
  EndAllBut({}, /*spare_guests=*/false);
  keeper_.Clear();
  return {};
}

Result<Machine*> Machine::ReachPeer(const husk::Peer& peer) {
  const Delivery delivery = sim_.Reach(Site::kHuskCall);
  Sleep(sim_.Latency(2ms) + delivery.request_delay);
  Machine* other = center_.machines.at(peer.address());
  if (other->husk() != nullptr && !delivery.request_lost && !delivery.reply_lost) return other;
  return Fail("the husk at ", peer.address(), " doesn't answer");
}

Result<> Machine::ReachRegistry(Clock::duration usual) {
  Sleep(sim_.Latency(usual));
  if (Clock::now() >= center_.registry_down_until) return {};
  return husk::Because(husk::Failure::REGISTRY_FAILED, "the registry doesn't answer");
}

Result<husk::SavedSnapshot> Machine::Fetch(const husk::Ref& ref, const husk::Peer& peer,
                                           const husk::Progress&) {
  const Result<Blobs> blobs = TRY(ReachPeer(peer))->snapshots_.Read(ref, peer.manifest().digest());
  if (!blobs) return Fail("the husk at ", peer.address(), ": ", blobs.error().message);
  return snapshots_.Write(ref, *blobs);
}

Result<husk::VmRecord> Machine::FetchRecord(const husk::Ref& ref, const husk::Peer& peer) {
  return TRY(ReachPeer(peer))->husk()->node->DepartingRecord(ref, peer.manifest().digest());
}

Result<husk::SavedSnapshot> Machine::Pull(const husk::Ref& ref, const husk::Artifact& artifact,
                                          const husk::Progress&) {
  TRY(ReachRegistry(10ms));
  const std::string& reference = artifact.reference();
  const auto found = center_.registry.find(reference.substr(reference.find('@') + 1));
  if (found == center_.registry.end()) return Fail("the registry doesn't have ", reference);
  return snapshots_.Write(ref, found->second);
}

Result<> Machine::Push(const husk::Ref& ref, const husk::Artifact&) {
  TRY(ReachRegistry(50ms));
  const Blobs blobs = TRY(snapshots_.Read(ref, ""));
  center_.registry[blobs.saved.manifest.digest()] = blobs;
  return {};
}

Result<std::unique_ptr<husk::Upload>> Machine::BeginUpload(const husk::Ref&, const husk::Blob&) {
  return Fail("the simulated user has no archives");
}

}  // namespace ramet::sim
