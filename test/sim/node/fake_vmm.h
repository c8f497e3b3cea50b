// A VMM process and its guest's agent, as far as a husk can tell. Both outlive the husk.
#pragma once

#include <deque>

#include "shim/husk/host/hypervisor.h"
#include "test/sim/core/simulation.h"
#include "test/sim/node/fake_keeper.h"
#include "test/sim/node/guest_state.h"

namespace ramet::sim {

// What a node's VMMs share.
struct VmmEnvironment {
  Simulation& sim;
  GuestHistory& history;
  GuestObserver& observer;
  // The process in which they answer.
  Process& process;
  FakeKeeper& keeper;
  // An identity step that their agents fail, or empty.
  const std::string& failing_step;
  // Why their guests are stalled, if they are.
  std::function<std::optional<husk::Failure>()> stall;
};

class FakeVmm : public std::enable_shared_from_this<FakeVmm> {
 public:
  FakeVmm(const VmmEnvironment& environment, std::string name)
      : env_(environment), name_(std::move(name)) {}

  // The husk's hold on it. Destruction kills it.
  std::unique_ptr<husk::MicroVm> Attach();

  // The same, on its disks.
  std::shared_ptr<husk::KeptDisks> AttachDisks();

  const std::string& name() const { return name_; }
  bool exited() const { return exited_; }
  // Null while it is dormant, and once it has exited.
  const GuestState* guest() const { return guest_ && !exited_ ? &*guest_ : nullptr; }
  // Whether its guest's workload runs.
  bool running() const { return guest() != nullptr && thawed_ && !held_; }
  // Whether its packets pass too.
  bool serving() const { return running() && Clock::now() < passes_until_; }
  // A stalled guest's agent answers nothing, and its workload can't be frozen.
  std::optional<husk::Failure> stall() const { return guest() ? env_.stall() : std::nullopt; }

  void Kill();
  // As when the connection of a capture that holds it closes: the guest runs on.
  void Release();

  // What the husk last set.
  husk::RateLimits rate_limits;
  // Whether the keeper holds its disks.
  bool in_escrow = true;

 private:
  class Handle;
  class Channel;
  class Disks;
  using Answers = std::deque<agent::Response>;

  // Has the VMM do `work` after about that long, whatever becomes of the caller.
  void Post(Clock::duration usual, std::function<void()> work);
  // The same, and waits for it. Fails if the VMM exits first, or at the timeout.
  Result<> Call(Clock::duration usual, Clock::duration timeout, std::function<void()> work);
  bool Await(Deadline deadline, const std::function<bool()>& ready);
  bool AwaitEndOfStall(Deadline deadline) const;
  Result<> AwaitFreeze() const;
  // A real VMM's snapshot is refused if the husk has another size on record.
  Result<> CheckShape(const husk::Shape& shape) const;

  Result<husk::CaptureResult> Capture(const husk::CaptureNote& note);
  Result<husk::CaptureResult> CaptureAndHold();
  // Leaves the guest held.
  husk::Snapshot Record(const std::string& cause);
  // What its agent does with a request. `cause` is as GuestObserver's `request`.
  void Serve(const agent::Request& request, const std::string& cause, Answers& answers);
  void ServeAfterStall(const agent::Request& request, const std::string& cause,
                       const std::shared_ptr<Answers>& answers);
  void TakeIdentity(const agent::Setup& setup, const std::string& cause);
  void Thaw();

  const VmmEnvironment env_;
  const std::string name_;
  std::optional<GuestState> guest_;
  // The number of the captured state that it was restored from.
  size_t restored_from_ = 0;
  uint64_t memory_bytes_ = 0;
  bool thawed_ = false;
  bool held_ = false;
  bool stopping_ = false;
  bool exited_ = false;
  Clock::time_point last_active_;
  Deadline passes_until_ = kNoDeadline;
  // When the latest work that was posted is done. Work is done in order.
  Deadline busy_until_;
  std::deque<std::function<void()>> work_;
  // The keeper's entries for its captures.
  std::vector<std::shared_ptr<FakeKeeper::Capture>> kept_;
  CondVar changed_;
};

}  // namespace ramet::sim
