// The node's keeper, which the husk adopts or starts. proto/keeper.proto has its contract.
#pragma once

#include <mutex>

#include "shim/husk/host/keeper.h"
#include "shim/husk/vmm/vmm_process.h"

namespace ramet::husk {

// Destruction kills it. Thread-safe.
class KeeperProcess final : public Keeper {
 public:
  // Adopts that of an earlier husk, if there is one. `options` must outlive it.
  explicit KeeperProcess(const Options& options);

  // Does nothing if it runs.
  Result<> Start();
  // As MicroVm describes it.
  Result<CaptureResult> Capture(const VmmProcess& vmm, const CaptureNote& note);
  // Has it hold the box of that VMM's escrow.
  Result<std::shared_ptr<KeptDisks>> KeepDisks(const VmmProcess& vmm);
  // As Hypervisor describes them.
  std::shared_ptr<KeptDisks> AdoptDisks(const std::string& name);
  void DropDisksBut(const std::set<std::string>& names);

  Result<std::vector<Entry>> List() override;
  Result<> Put(const CaptureNote& note, const CaptureResult& capture) override;
  Result<CaptureResult> Get(const CaptureNote& note) override;
  void Drop(const CaptureNote& note) override;

 private:
  Result<std::vector<Entry>> ListAll();

  const Options& options_;
  std::mutex mutex_;  // Guards `process_`.
  std::unique_ptr<VmmProcess> process_;
};

}  // namespace ramet::husk
