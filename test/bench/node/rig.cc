#include "test/bench/node/rig.h"

#include <future>

#include "lib/base/retry.h"
#include "shim/husk/linux/linux_host.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

using namespace std::chrono_literals;

}  // namespace

Result<Rig*> Rig::Create(const husk::Options& options, const store::Image& image) {
  const husk::Host host = TRY(husk::CreateLinuxHost(options));
  Rig* rig = new Rig(options, host, image);
  TRY(rig->deps_.vm_journal.ReadAll());
  rig->deps_.store.Recover();
  return rig;
}

Result<husk::SnapshotRef> Rig::Template(int mebibytes) {
  husk::SnapshotRef& snapshot = templates_[mebibytes];
  if (snapshot) return snapshot;
  husk::Shape shape;
  shape.set_cpus(1);
  shape.set_memory_bytes(mebibytes * store::kMiB);
  shape.set_disk_bytes(4096 * store::kMiB);
  const std::unique_ptr<husk::MicroVm> vm = TRY(deps_.dormant.Take());
  return snapshot = std::make_shared<const husk::Snapshot>(TRY(vm->BootTemplate(image_, shape)));
}

Result<> Rig::MakeDormant(size_t count) {
  deps_.dormant.Keep(count);
  if (!RetryUntil(After(kPatience), {20ms}, [&] { return deps_.dormant.size() >= count; })) {
    return Fail("the dormant VMMs were not made");
  }
  deps_.dormant.Keep(0);
  return {};
}

Result<std::vector<Vm>> Rig::Start(const husk::SnapshotRef& snapshot, size_t count,
                                   const std::function<Result<>(const Dial&)>& first) {
  husk::Broadcaster::Watcher watcher(deps_.broadcaster);
  std::vector<Vm> vms;
  std::map<std::string, Dial> starting;
  for (size_t i = 0; i < count; ++i) {
    husk::VmRecord record;
    agent::Setup setup;
    setup.set_name(Cat("vm-", started_++));
    record.mutable_vm()->mutable_ref()->set_ns("bench");
    record.mutable_vm()->mutable_ref()->set_id(setup.name());
    const Vm& vm = vms.emplace_back(std::make_shared<husk::Guest>(deps_, record));
    starting[setup.name()] = vm.dial();
    vm->Start([snapshot]() -> Result<husk::Origin> { return husk::Origin{snapshot}; }, setup);
  }
  std::vector<std::future<Result<>>> commands;
  while (!starting.empty()) {
    const std::optional<husk::NodeUpdate> update = watcher.Next(After(kPatience));
    if (!update) return Fail("a guest did not start");
    for (const husk::Vm& vm : update->vms()) {
      if (vm.state() == husk::Vm::ENDED) return Fail("a guest ended: ", vm.failure().message());
      if (vm.state() != husk::Vm::RUNNING) continue;
      if (const auto node = starting.extract(vm.ref().id())) {
        commands.push_back(std::async(std::launch::async, first, node.mapped()));
      }
    }
  }
  for (auto& command : commands) TRY(command.get());
  return vms;
}

Result<Vm> Rig::StartSource(int mebibytes) {
  return std::move(TRY(Start(TRY(Template(mebibytes)), 1, Prepare)).front());
}

Result<Forked> Rig::Fork(const Vm& source, size_t count) {
  const auto start = Clock::now();
  husk::CaptureResult captured = TRY(source->Capture());
  const auto snapshot = std::make_shared<const husk::Snapshot>(std::move(captured.snapshot));
  std::vector<Vm> children = TRY(Start(snapshot, count, CheckMark));
  return Forked{std::move(children), MillisSince(start), std::move(captured.report),
                snapshot->state.memory().starts_size()};
}

}  // namespace ramet::bench
