// A real husk on a simulated machine, with no operator.
#pragma once

#include "lib/base/retry.h"
#include "test/sim/node/machine.h"
#include "test/unit/results.h"

namespace ramet::husk {

// With one running guest, `ref`.
class SimulatedNode : sim::GuestObserver {
 public:
  explicit SimulatedNode(uint64_t seed = 1) : sim(seed, /*tracing=*/false) {
    ref.set_ns("team");
    ref.set_id("guest");
    Settle();
    Send([this](NodeControl& husk) { Must(husk.Start(StartOf(ref), {})); });
    Settle();
  }

  static StartRequest StartOf(const Ref& ref) {
    StartRequest start;
    *start.mutable_ref() = ref;
    start.mutable_setup()->set_name(ref.id());
    Shape& shape = *start.mutable_image()->mutable_shape();
    shape.set_cpus(1);
    shape.set_memory_bytes(128 << 20);
    shape.set_disk_bytes(1 << 20);
    return start;
  }

  template <typename Request>
  Request For() const {
    Request request;
    *request.mutable_ref() = ref;
    return request;
  }

  static void Settle() { Sleep(std::chrono::minutes(5)); }
  NodeControl& control() const { return *machine.husk()->control; }
  // Empty if the husk has none.
  Vm vm() const { return vm(ref); }
  Vm vm(const Ref& of) const {
    const std::shared_ptr<Guest> guest = machine.husk()->node->Find(of);
    return guest ? guest->record().vm() : Vm();
  }
  // What a new watcher is told first.
  NodeUpdate Listing() const {
    return Broadcaster::Watcher(machine.husk()->node->deps().broadcaster)
        .Next(Clock::now())
        .value();
  }
  void RestartHusk() {
    machine.KillHusk(std::chrono::seconds(1));
    Settle();
  }

  // Makes a call in the husk's process, so that it dies with that.
  void Send(std::function<void(NodeControl&)> call) {
    sim.scheduler().Spawn(machine.husk()->process, [&to = control(), call] { call(to); });
  }

  // The timelines of the VMs that have a guest, negative for those whose workload doesn't run.
  std::vector<int> Timelines() const {
    std::vector<int> timelines;
    for (const auto& vmm : machine.vmms()) {
      if (const sim::GuestState* guest = vmm->guest()) {
        timelines.push_back(vmm->running() ? guest->timeline : -guest->timeline);
      }
    }
    return timelines;
  }

  sim::Simulation sim;
  sim::DataCenter center{sim, *this};
  sim::Machine& machine = *new sim::Machine(center, "node", "node:7443");
  Ref ref;
  // How often a guest has been paused for a capture.
  int captures = 0;
  // The captured state that the latest guest to get an identity started from.
  size_t last_origin = 0;

 private:
  void OnResume(const sim::GuestState& state) override {
    EXPECT_TRUE(center.history.IsLatest(state)) << "a saved state runs twice";
  }
  void OnCapture(const sim::GuestState&, const std::string&) override { ++captures; }
  void OnNewIdentity(const sim::GuestState&, size_t from, const std::string&) override {
    last_origin = from;
  }
  void OnFailover(const sim::GuestState&, const std::string&) override {}
  void OnServing(const sim::GuestState&) override {}
  void OnSave(const sim::GuestState&, bool, const std::string&) override {}
  void OnPowerLoss(const sim::GuestState&) override {}
  void OnDestruction() override {}
};

}  // namespace ramet::husk
