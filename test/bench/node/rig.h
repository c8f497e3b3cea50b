// The husk's own code for starting and forking guests, with no gRPC and no registry before it.
#pragma once

#include "shim/husk/snapshots/branches.h"
#include "test/bench/node/workload.h"

namespace ramet::bench {

// Deletes its guest when it goes.
class Vm {
 public:
  explicit Vm(std::shared_ptr<husk::Guest> guest) : guest_(std::move(guest)) {}
  Vm(Vm&&) = default;
  Vm& operator=(Vm&& other) noexcept {
    guest_.swap(other.guest_);
    return *this;
  }
  ~Vm() {
    if (guest_) guest_->Delete();
  }

  husk::Guest* get() const { return guest_.get(); }
  husk::Guest* operator->() const { return guest_.get(); }
  Dial dial() const {
    return [guest = guest_] { return guest->ConnectToAgent(); };
  }

 private:
  std::shared_ptr<husk::Guest> guest_;
};

struct Forked {
  std::vector<Vm> children;
  // From the request to the last child's checked command.
  double millis = 0;
  vmm::Captured capture;
  int extents = 0;
};

// Lasts as long as the process, as a husk's node does.
class Rig {
 public:
  static Result<Rig*> Create(const husk::Options& options, const store::Image& image);

  const husk::Options& options() const { return deps_.options; }
  husk::Branches& branches() { return branches_; }
  // Booted on first use.
  Result<husk::SnapshotRef> Template(int mebibytes);
  // Makes this many dormant VMMs. No more are made while they are being used.
  Result<> MakeDormant(size_t count);
  // It makes one if none is dormant.
  Result<std::unique_ptr<husk::MicroVm>> TakeVmm() { return deps_.dormant.Take(); }
  // Each child runs `first` as soon as it can.
  Result<std::vector<Vm>> Start(const husk::SnapshotRef& snapshot, size_t count,
                                const std::function<Result<>(const Dial&)>& first);
  // A guest with the workload prepared.
  Result<Vm> StartSource(int mebibytes);
  Result<Forked> Fork(const Vm& source, size_t count);

 private:
  Rig(const husk::Options& options, const husk::Host& host, const store::Image& image)
      : image_(image), deps_(options, host) {}

  const store::Image& image_;
  husk::Dependencies deps_;
  husk::Branches branches_{deps_};
  std::map<int, husk::SnapshotRef> templates_;
  int started_ = 0;
};

}  // namespace ramet::bench
