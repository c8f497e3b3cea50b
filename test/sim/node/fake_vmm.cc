#include "test/sim/node/fake_vmm.h"

#include "lib/base/retry.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"

namespace ramet::sim {
namespace {

using namespace std::chrono_literals;

Error NotSimulated() { return Fail("the simulation carries no bytes of users'"); }

}  // namespace

class FakeVmm::Channel final : public husk::AgentChannel {
 public:
  explicit Channel(std::shared_ptr<FakeVmm> vmm) : vmm_(std::move(vmm)) {}

  Result<> Send(const agent::Request& request, Deadline) override {
    Simulation& sim = vmm_->env_.sim;
    sim.Reach(Site::kHuskStep);
    if (vmm_->exited_) return Error{"broken pipe", EPIPE};
    vmm_->Post(3ms, [vmm = vmm_.get(), request, cause = sim.scheduler().label(),
                     answers = answers_] { vmm->ServeAfterStall(request, cause, answers); });
    sim.Reach(Site::kHuskStep);
    return {};
  }

  Result<agent::Response> Receive(Deadline deadline) override {
    if (!AwaitAnswer(deadline)) return Error{"timed out", ETIMEDOUT};
    if (answers_->empty()) return Error{"connection reset", ECONNRESET};
    agent::Response answer = std::move(answers_->front());
    answers_->pop_front();
    return answer;
  }

  bool AwaitAnswer(Deadline deadline) override {
    return vmm_->Await(deadline, [&] { return !answers_->empty() || vmm_->exited_; });
  }

 private:
  const std::shared_ptr<FakeVmm> vmm_;
  const std::shared_ptr<Answers> answers_ = std::make_shared<Answers>();
};

class FakeVmm::Disks final : public husk::KeptDisks {
 public:
  explicit Disks(std::shared_ptr<FakeVmm> vmm) : vmm_(std::move(vmm)) {}
  ~Disks() override { vmm_->in_escrow = false; }

  const std::string& name() const override { return vmm_->name_; }
  Result<husk::Snapshot> Read(const husk::Shape&) const override {
    if (!vmm_->exited_ || !vmm_->guest_) return Fail("its VMM has left no disks");
    husk::Snapshot disks = vmm_->env_.history.Record(*vmm_->guest_);
    disks.state.clear_machine();
    return disks;
  }

 private:
  const std::shared_ptr<FakeVmm> vmm_;
};

// Its timeouts are those of shim/husk/vmm.
class FakeVmm::Handle final : public husk::MicroVm, husk::Network {
 public:
  explicit Handle(std::shared_ptr<FakeVmm> vmm) : vmm_(std::move(vmm)) {}
  ~Handle() override { vmm_->Kill(); }

  const std::string& name() const override { return vmm_->name_; }
  husk::Network& network() const override { return const_cast<Handle&>(*this); }

  Result<husk::Snapshot> BootTemplate(const store::Image& image,
                                      const husk::Shape& shape) override {
    husk::Snapshot snapshot = TRY(BootAgain(vmm_->env_.history.Record({}), shape));
    snapshot.metadata.set_image_digest(image.digest);
    return snapshot;
  }

  Result<husk::Snapshot> BootAgain(const husk::Snapshot& disks, const husk::Shape& shape) override {
    TRY(vmm_->Call(100ms, 5min, [] {}));
    husk::Snapshot snapshot = GuestHistory::SnapshotOf(GuestHistory::NumberOf(disks));
    *snapshot.metadata.mutable_shape() = shape;
    snapshot.metadata.mutable_shape()->set_machine_version(husk::kMachineVersion);
    Stop();
    return snapshot;
  }

  Result<husk::Restored> Restore(const husk::Snapshot& snapshot) override {
    vmm_->memory_bytes_ = snapshot.metadata.shape().memory_bytes();
    TRY(vmm_->Call(10ms, 60s, [vmm = vmm_.get(), number = GuestHistory::NumberOf(snapshot)] {
      vmm->restored_from_ = number;
      vmm->guest_ = vmm->env_.history.Captured(number);
    }));
    return husk::Restored{std::make_unique<Channel>(vmm_), UnixNanos()};
  }

  Result<husk::CaptureResult> Capture(const husk::CaptureNote& note) override {
    TRY(vmm_->CheckShape(note.metadata().shape()));
    return vmm_->Capture(note);
  }
  Result<husk::CaptureResult> CaptureAndHold(const husk::Shape& shape) override {
    TRY(vmm_->CheckShape(shape));
    return vmm_->CaptureAndHold();
  }

  Result<> Grow(const husk::Shape& shape) override {
    return vmm_->Call(2ms, 10min, [vmm = vmm_.get(), bytes = shape.memory_bytes()] {
      vmm->memory_bytes_ = std::max(vmm->memory_bytes_, bytes);
    });
  }
  std::shared_ptr<husk::KeptDisks> disks() const override { return disks_; }

  Result<std::optional<husk::Failure>> Regulate(const husk::RateLimits& limits, Deadline) override {
    vmm_->rate_limits = limits;
    return vmm_->stall();
  }

  void Stop() override {
    vmm_->env_.sim.Reach(Site::kHuskStep);
    vmm_->stopping_ = true;
    (void)vmm_->Call(2ms, 10min, [vmm = vmm_.get()] { vmm->Kill(); });
    vmm_->Kill();
  }

  bool Exited() const override { return vmm_->exited_; }
  Result<AwaitExit> WatchExit() const override {
    return AwaitExit([vmm = vmm_](Deadline deadline) {
      return vmm->Await(deadline, [&] { return vmm->exited_; });
    });
  }
  std::string ExitReason() const override { return "it has exited"; }
  Result<vmm::Usage> Inspect() const override { return vmm::Usage(); }
  Result<std::unique_ptr<husk::AgentChannel>> OpenAgentChannel() const override {
    return {std::make_unique<Channel>(vmm_)};
  }

  Result<Fd> OpenAgentSocket() const override { return NotSimulated(); }
  Result<Fd> OpenConsoleLog() const override { return NotSimulated(); }
  Result<Fd> OpenPidFd() const override { return NotSimulated(); }

 private:
  uint32_t slot() const override { return 0; }
  agent::Interface interface() const override { return {}; }
  Fd TakeTap() override { return {}; }
  Result<> Configure(const husk::proxy::Guest&) override { return {}; }
  husk::Decisions decisions() const override { return {}; }
  void Record(const husk::Decision&) override {}
  Result<> SetDeadline(Deadline deadline) override {
    if (std::exchange(vmm_->passes_until_, deadline) != deadline && vmm_->serving())
      vmm_->env_.observer.OnServing(*vmm_->guest_);
    return {};
  }
  Result<Fd> Connect(uint16_t) const override { return NotSimulated(); }

  const std::shared_ptr<FakeVmm> vmm_;
  const std::shared_ptr<husk::KeptDisks> disks_ = vmm_->AttachDisks();
};

std::shared_ptr<husk::KeptDisks> FakeVmm::AttachDisks() {
  return in_escrow ? std::make_shared<Disks>(shared_from_this()) : nullptr;
}

Result<> FakeVmm::CheckShape(const husk::Shape& shape) const {
  if (shape.memory_bytes() == memory_bytes_) return {};
  env_.sim.Violate("settles", "VMM ", name_, " has another size than its record says");
  return Fail("it is of a machine of another shape");
}

std::unique_ptr<husk::MicroVm> FakeVmm::Attach() {
  return std::make_unique<Handle>(shared_from_this());
}

void FakeVmm::Kill() {
  if (std::exchange(exited_, true)) return;
  changed_.NotifyAll();
  for (const auto& capture : kept_) env_.keeper.Settle(*capture, std::nullopt);
  if (!guest_) return;
  env_.sim.Trace("VMM ", name_, " of ", guest_->sandbox, " ends");
  env_.observer.OnDestruction();
}

void FakeVmm::Release() {
  if (!stopping_ && !exited_ && std::exchange(held_, false)) env_.history.Run(*guest_);
}

void FakeVmm::Post(Clock::duration usual, std::function<void()> work) {
  busy_until_ = std::max(busy_until_, After(env_.sim.Latency(usual)));
  work_.push_back(std::move(work));
  env_.sim.scheduler().Spawn(env_.process, [self = shared_from_this(), due = busy_until_] {
    Sleep(due - Clock::now());
    const std::function<void()> next = std::move(self->work_.front());
    self->work_.pop_front();
    if (!self->exited_) next();
    self->changed_.NotifyAll();
  });
}

Result<> FakeVmm::Call(Clock::duration usual, Clock::duration timeout, std::function<void()> work) {
  const auto done = std::make_shared<bool>(false);
  Post(usual, [done, work = std::move(work)] {
    work();
    *done = true;
  });
  env_.sim.Reach(Site::kHuskStep);
  Await(After(timeout), [&] { return *done || exited_; });
  env_.sim.Reach(Site::kHuskStep);
  if (!*done) return Fail("wait for the VMM: ", exited_ ? "connection reset" : "timed out");
  return {};
}

bool FakeVmm::Await(Deadline deadline, const std::function<bool()>& ready) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return changed_.WaitUntil(lock, deadline, ready);
}

bool FakeVmm::AwaitEndOfStall(Deadline deadline) const {
  return RetryUntil(deadline, {100ms, 1s}, [this] { return !stall(); });
}

Result<> FakeVmm::AwaitFreeze() const {
  if (AwaitEndOfStall(After(10s))) return {};
  return husk::Because(husk::Failure::FREEZE_TIMEOUT, "its workload doesn't freeze");
}

husk::Snapshot FakeVmm::Record(const std::string& cause) {
  env_.sim.Trace("VMM ", name_, " of ", guest_->sandbox, " is captured");
  husk::Snapshot snapshot = env_.history.Record(*guest_);
  env_.observer.OnCapture(*guest_, cause);
  held_ = true;
  return snapshot;
}

Result<husk::CaptureResult> FakeVmm::Capture(const husk::CaptureNote& note) {
  env_.sim.Reach(Site::kHuskStep);
  TRY(AwaitFreeze());
  if (exited_) return Fail("reach the VMM: connection refused");
  const auto capture = kept_.emplace_back(env_.keeper.Expect(note));
  TRY(Call(5ms, 10min, [this, capture, cause = env_.sim.scheduler().label()] {
    env_.keeper.Settle(*capture, GuestHistory::NumberOf(Record(cause)));
    Release();
  }));
  return env_.keeper.Get(note);
}

Result<husk::CaptureResult> FakeVmm::CaptureAndHold() {
  TRY(AwaitFreeze());
  Scheduler& scheduler = env_.sim.scheduler();
  const auto result = std::make_shared<husk::CaptureResult>();
  TRY(Call(5ms, 10min, [=, this, &husk = scheduler.process(), cause = scheduler.label()] {
    result->snapshot = Record(cause);
    if (husk.killed) Release();
  }));
  result->at_unix_ns = UnixNanos();
  result->hold = {this, [self = shared_from_this()](void*) { self->Release(); }};
  return std::move(*result);
}

void FakeVmm::Serve(const agent::Request& request, const std::string& cause, Answers& answers) {
  if (request.has_resume() && !env_.failing_step.empty()) {
    answers.emplace_back().mutable_identity()->add_failed()->set_step(env_.failing_step);
    answers.emplace_back().mutable_error()->set_code(agent::Error::IDENTITY_RESET_FAILED);
  } else if (request.has_resume()) {
    const agent::Setup& setup = request.resume().setup();
    if (request.resume().has_reboot()) {
      env_.observer.OnResume(*guest_);
    } else if (!request.resume().same_machine()) {
      TakeIdentity(setup, cause);
    } else if (setup.name().empty()) {
      env_.observer.OnResume(*guest_);
    } else {
      env_.history.BeginTimeline(*guest_);
      env_.observer.OnFailover(*guest_, setup.name());
    }
    Thaw();
    agent::IdentityReport& report = *answers.emplace_back().mutable_identity();
    for (const char* step : {"entropy", "clock", "hostname", "machine-id", "boot-id",
                             "ssh-host-keys", "cloud-init", "address", "network-tables"}) {
      report.add_applied(step);
    }
    answers.emplace_back().mutable_ready();
  } else if (request.has_claim()) {
    TakeIdentity(request.claim().as().setup(), cause);
    Thaw();
    answers.emplace_back().mutable_ready();
  } else if (request.has_grow() || request.has_shutdown() || request.has_flush()) {
    answers.emplace_back().mutable_done();
  } else if (request.has_idle()) {
    answers.emplace_back().mutable_idleness()->set_ms(MicrosSince(last_active_) / 1000);
  } else if (!request.has_watch()) {
    answers.emplace_back().mutable_error()->set_message(NotSimulated().message);
  }
}

void FakeVmm::ServeAfterStall(const agent::Request& request, const std::string& cause,
                              const std::shared_ptr<Answers>& answers) {
  if (!stall()) return Serve(request, cause, *answers);
  env_.sim.scheduler().Spawn(env_.process, [=, self = shared_from_this()] {
    self->AwaitEndOfStall(kNoDeadline);
    if (!self->exited_) self->Serve(request, cause, *answers);
    self->changed_.NotifyAll();
  });
}

void FakeVmm::TakeIdentity(const agent::Setup& setup, const std::string& cause) {
  guest_->sandbox = setup.name();
  env_.history.BeginTimeline(*guest_);
  for (const agent::Variable& variable : setup.env()) {
    if (variable.value() == kSecretValue) guest_->secrets.insert(setup.name());
  }
  env_.observer.OnNewIdentity(*guest_, restored_from_, cause);
}

void FakeVmm::Thaw() {
  env_.sim.Trace("VMM ", name_, " runs ", guest_->sandbox, ", timeline ", guest_->timeline);
  env_.history.Run(*guest_);
  thawed_ = true;
  last_active_ = Clock::now();
}

}  // namespace ramet::sim
