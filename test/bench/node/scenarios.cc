#include "test/bench/node/scenarios.h"

#include <sys/prctl.h>

#include <future>

#include "lib/base/file.h"
#include "shim/husk/network/net_namespace.h"
#include "test/bench/node/host.h"
#include "test/bench/node/io.h"
#include "test/bench/node/meter.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

using namespace std::chrono_literals;

constexpr int kLargeGuestMebibytes = 1536;
constexpr int kLargestGuestMebibytes = 32768;
constexpr int kLargeDirtyMebibytes = 1024;
// For a deleted VM's memory to come back, and for a new one to go quiet.
constexpr auto kSettleTime = 3s;
constexpr auto kReportingTime = 12s;

void SampleCapture(const std::string& name, const vmm::Captured& capture) {
  Sample(name + ".pause_ms", Millis(capture.pause_us()));
  Sample(name + ".freeze_ms", Millis(capture.freeze_us()));
  Sample(name + ".remap_ms", Millis(capture.memory_us()));
  Sample(name + ".pages_in_pause", capture.bytes_copied_in_pause() / 4096.0);
  Sample(name + ".pages_later", capture.bytes_copied_later() / 4096.0);
}

// The dormant VMM has been made. Returns the child.
Result<Vm> SampleFork(Rig& rig, const Vm& source, const std::string& name) {
  Forked forked = TRY(Metered(name + ".fork", [&] { return rig.Fork(source, 1); }));
  const husk::VmRecord child = forked.children[0]->record();
  Sample(name + ".fork_ms", forked.millis);
  Sample(name + ".restore_ms", Millis(child.vm().timings().restore_us()));
  Sample(name + ".identity_ms", Millis(child.vm().timings().identity_us()));
  Sample(name + ".exits", TRY(KvmStatistic(rig.options(), child.vmm(), "exits")));
  Sample(name + ".faults", TRY(KvmStatistic(rig.options(), child.vmm(), "pf_taken")));
  SampleCapture(name, forked.capture);
  Sample(name + ".extents", forked.extents);
  return std::move(forked.children[0]);
}

// Forks while a client talks to the source.
Result<> SampleConversation(const Vm& source, const Conversation& client, const std::string& name) {
  Sample(name + ".echo_ms", TRY(client.Echo()));
  std::stop_source stop;
  auto longest = std::async(std::launch::async, [&] { return client.Talk(stop.get_token()); });
  const Result<husk::CaptureResult> captured = source->Capture();
  stop.request_stop();
  if (!captured) return captured.error();
  Sample(name + ".client_pause_ms", TRY(longest.get()));
  return {};
}

// One source is forked with nothing dirty, then with a new heap, then with that overwritten.
Result<> ForkAsItDirties(Rig& rig, int guest, int dirty, const std::string& name, bool talk) {
  const Vm source = TRY(rig.StartSource(guest));
  const Conversation client = TRY(Conversation::Start(source.dial()));
  const auto fork = [&](const char* state) -> Result<> {
    if (talk) return SampleConversation(source, client, name + state);
    TRY(rig.MakeDormant(1));
    TRY(SampleFork(rig, source, name + state));
    return {};
  };
  TRY(source->Capture());
  TRY(CheckMark(source.dial()));
  TRY(fork(".clean"));
  TRY(Allocate(source.dial(), dirty));
  Sample(name + ".write_before_ms", TRY(Overwrite(source.dial())));
  TRY(fork(".fresh"));
  if (talk) Sample(name + ".read_after_ms", TRY(ReadBack(source.dial())));
  const auto overwrite = [&] { return Overwrite(source.dial()); };
  const double write = TRY(talk ? overwrite() : Metered(name + ".write_after", overwrite));
  if (!talk) Sample(name + ".write_after_ms", write);
  return fork(".overwritten");
}

Result<Vm> StartDirtySource(Rig& rig) {
  Vm source = TRY(rig.StartSource(kGuestMebibytes));
  TRY(Allocate(source.dial(), kDirtyMebibytes));
  return source;
}

// A guest that has reported all of its free memory hands that out in another order.
Result<> SampleWritesOfAnOlderSource(Rig& rig) {
  const Vm source = TRY(rig.StartSource(kGuestMebibytes));
  std::this_thread::sleep_for(kReportingTime);
  TRY(Allocate(source.dial(), kDirtyMebibytes));
  TRY(source->Capture());
  Sample("older.write_after_ms", TRY(Overwrite(source.dial())));
  return {};
}

Result<double> SettledUse() {
  std::this_thread::sleep_for(kSettleTime);
  return UsedBytes();
}

}  // namespace

Result<> MeasureStarts(Rig& rig, int rounds) {
  const auto nothing = [](const Dial& guest) -> Result<> {
    TRY(Run(guest, {"true"}));
    return {};
  };
  for (int round = 0; round <= rounds; ++round) {
    TRY(rig.MakeDormant(round == 0 ? 2 : 1));
    const auto start = Clock::now();
    const std::vector<Vm> vms = TRY(rig.Start(TRY(rig.Template(kGuestMebibytes)), 1, nothing));
    Sample(round == 0 ? "start.cold_ms" : "start.template_ms", MillisSince(start));
  }
  for (int round = 0; round < 4 * rounds; ++round) {
    const auto start = Clock::now();
    const auto vmm = TRY(Metered("spawn", [&] { return rig.TakeVmm(); }));
    Sample("spawn.dormant_ms", MillisSince(start));
  }
  return {};
}

Result<> MeasureDirty(Rig& rig, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    Sample("small.copy_ms", TRY(TimeCopy(kDirtyMebibytes)));
    for (const bool talk : {false, true}) {
      TRY(ForkAsItDirties(rig, kGuestMebibytes, kDirtyMebibytes, "small", talk));
    }
    TRY(SampleWritesOfAnOlderSource(rig));
  }
  return {};
}

Result<> MeasureLarge(Rig& rig, int rounds) {
  for (int round = 0; round < (rounds + 1) / 2; ++round) {
    Sample("large.copy_ms", TRY(TimeCopy(kLargeDirtyMebibytes)));
    TRY(ForkAsItDirties(rig, kLargeGuestMebibytes, kLargeDirtyMebibytes, "large", false));
  }
  TRY(ForkAsItDirties(rig, kLargeGuestMebibytes, kLargeDirtyMebibytes, "large", true));

  // A VMM inherits this from the process that starts it.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  const Result<Vm> source = rig.StartSource(kLargeGuestMebibytes);
  prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
  if (!source) return source.error();
  TRY(Allocate(source->dial(), kLargeDirtyMebibytes));
  SampleCapture("large.small_pages", TRY((*source)->Capture()).report);
  return {};
}

Result<> MeasureLargest(Rig& rig, int /*rounds*/) {
  return ForkAsItDirties(rig, kLargestGuestMebibytes, kDirtyMebibytes, "largest", false);
}

Result<> MeasureWidth(Rig& rig, int rounds) {
  const Vm source = TRY(StartDirtySource(rig));
  for (const int count : {16, 100}) {
    for (int round = 0; round < (count == 16 ? rounds : (rounds + 2) / 3); ++round) {
      TRY(rig.MakeDormant(count));
      Sample(Cat("children_", count, ".fork_ms"), TRY(rig.Fork(source, count)).millis);
    }
  }
  return {};
}

Result<> MeasureMemory(Rig& rig, int /*rounds*/) {
  constexpr int kCount = 16;
  const Vm source = TRY(StartDirtySource(rig));
  TRY(RunPython(source.dial()));
  const husk::SnapshotRef snapshot =
      std::make_shared<const husk::Snapshot>(TRY(source->Capture()).snapshot);
  const double before = TRY(SettledUse());
  const auto sample = [&](const std::string& name, const std::vector<Vm>& children) -> Result<> {
    Sample(name + ".node_mib", Mebibytes((TRY(SettledUse()) - before) / kCount));
    for (const Vm& child : children) {
      const vmm::Usage usage = TRY(child->Inspect());
      Sample(name + ".guest_mib", Mebibytes(usage.private_bytes()));
      Sample(name + ".disk_mib", Mebibytes(usage.disk_bytes()));
    }
    return {};
  };
  const std::vector<Vm> children = TRY(rig.Start(snapshot, kCount, CheckMark));
  TRY(sample("idle", children));
  for (const Vm& child : children) TRY(RunPython(child.dial()));
  return sample("worked", children);
}

Result<> MeasureDepth(Rig& rig, int rounds) {
  const Vm shallow = TRY(StartDirtySource(rig));
  Vm deep = TRY(StartDirtySource(rig));
  for (int depth = 1; depth < 20; ++depth) deep = std::move(TRY(rig.Fork(deep, 1)).children[0]);
  // In turns, so that whatever else slows the host slows both.
  for (int round = 0; round < 2 * rounds; ++round) {
    TRY(rig.MakeDormant(2));
    TRY(SampleFork(rig, shallow, "depth_1"));
    TRY(SampleFork(rig, deep, "depth_20"));
  }
  return {};
}

Result<> MeasureRepeats(Rig& rig, int /*rounds*/) {
  constexpr int kForks = 200, kWindow = 10;
  const Vm source = TRY(StartDirtySource(rig));
  for (int fork = 1; fork <= kForks; ++fork) {
    // So that each fork has something new to take.
    TRY(CheckMark(source.dial()));
    const bool early = fork > 1 && fork <= 1 + kWindow;
    if (!early && fork <= kForks - kWindow) {
      TRY(source->Capture());
      continue;
    }
    const std::string name = early ? "repeat_2" : "repeat_200";
    TRY(rig.MakeDormant(1));
    TRY(SampleFork(rig, source, name));
    if (fork == 1 + kWindow || fork == kForks) {
      Sample(name + ".node_mib", Mebibytes(TRY(SettledUse())));
    }
  }
  return {};
}

Result<> MeasureIo(Rig& rig, int rounds) {
  const Vm vm = TRY(rig.StartSource(kGuestMebibytes));
  // Only the guests' own namespace has a route to one.
  const auto guests = TRY(husk::NetNamespace::Pinned(rig.options().run_directory + "/netns"));
  const std::shared_ptr<void> inside = TRY(guests.Enter());
  return SampleIo("io", vm.dial(), TRY(husk::Cidr::Parse(vm->record().vm().address())).base,
                  rounds);
}

namespace {

Result<husk::LoadOrigin> SampleCheckpoint(Rig& rig, const Vm& source, const std::string& name) {
  husk::MakeBranchRequest request;
  *request.mutable_ref() = husk::WithId(source->record().vm().ref(), name);
  request.mutable_capture();
  const double before = TRY(UsedDiskBytes(rig.options().state_directory + "/saved"));
  const auto start = Clock::now();
  TRY(rig.branches().Make(request, source.get()));
  Sample(Cat("branch.", name, "_ms"), MillisSince(start));
  Sample(Cat("branch.", name, "_mib"),
         Mebibytes(TRY(UsedDiskBytes(rig.options().state_directory + "/saved")) - before));
  husk::BranchSource branch;
  branch.set_id(name);
  branch.set_name(name);
  return rig.branches().Loader(request.ref(), branch);
}

Result<> SampleRollbacks(Rig& rig, const Vm& source, const husk::LoadOrigin& branch) {
  constexpr int kRollbacks = 200, kWindow = 10;
  husk::RollbackRequest request;
  request.mutable_start()->mutable_setup()->set_name("again");
  for (int count = 1; count <= kRollbacks; ++count) {
    const bool sampled = count <= kWindow || count > kRollbacks - kWindow;
    const std::string name = count <= kWindow ? "rollback_1" : "rollback_200";
    if (sampled) TRY(rig.MakeDormant(1));
    request.set_token(Cat(count));
    const auto start = Clock::now();
    TRY(source->Rollback(branch, request));
    if (!sampled) continue;
    TRY(CheckMark(source.dial()));
    Sample(name + ".ms", MillisSince(start));
    if (count % kWindow != 0) continue;
    Sample(name + ".node_mib", Mebibytes(TRY(SettledUse())));
    Sample(name + ".disk_mib", Mebibytes(TRY(UsedDiskBytes(rig.options().state_directory))));
  }
  return {};
}

}  // namespace

Result<> MeasureBranches(Rig& rig, int rounds) {
  const Vm source = TRY(rig.StartSource(kGuestMebibytes));
  TRY(MakeDirectories(rig.options().state_directory + "/saved"));
  TRY(SampleCheckpoint(rig, source, "first"));
  TRY(Run(source.dial(), {"sh", "-c", "head -c 16M /dev/urandom >/run/noise"}));
  const husk::LoadOrigin branch = TRY(SampleCheckpoint(rig, source, "second"));
  for (int round = 0; round < 2 * rounds; ++round) {
    TRY(rig.MakeDormant(2));
    Sample("branch.fork_ms", TRY(rig.Fork(source, 1)).millis);
    const auto start = Clock::now();
    const std::vector<Vm> copy = TRY(rig.Start(TRY(branch()).snapshot, 1, CheckMark));
    Sample("branch.start_ms", MillisSince(start));
  }
  return SampleRollbacks(rig, source, branch);
}

}  // namespace ramet::bench
