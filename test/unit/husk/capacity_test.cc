// Admission, stalls and rate limits on a simulated node, and a journal on a real, full tmpfs.

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <future>

#include "lib/base/file.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/disk/local_file_system.h"
#include "shim/husk/disk/local_snapshots.h"
#include "shim/husk/saved/journal.h"
#include "test/unit/husk/simulated_node.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

sim::FakeVmm& VmmOf(SimulatedNode& node) {
  return **std::ranges::find_if(node.machine.vmms(),
                                [](const auto& vmm) { return vmm->running(); });
}

TEST(Capacity, AdmitsByDiskAboveItsFloor) {
  constexpr int64_t kGibibyte = int64_t{1} << 30;
  SimulatedNode node;
  // The simulated disk has 1,024 GiB free.
  const Options options{.reserved_disk_bytes = 1004 * kGibibyte,
                        .disk_headroom_bytes = 8 * kGibibyte,
                        .disk_overcommit = 2};
  Broadcaster broadcaster;
  Capacity capacity(options, node.machine.husk()->node->deps().host, broadcaster);
  Shape shape;
  shape.set_disk_bytes(4 * kGibibyte);
  shape.add_volumes()->set_size_bytes(8 * kGibibyte);

  Capacity::Reservation first = Must(capacity.Reserve(capacity.ShareOf(shape)));
  EXPECT_EQ(capacity.room().disk_bytes(), 4 * kGibibyte);
  const Result<Capacity::Reservation> second = capacity.Reserve(capacity.ShareOf(shape));
  ASSERT_EQ(ErrorOf(second), "it needs 6144 MiB of disk, and there is room for 4096");
  EXPECT_EQ(ToFailure(second.error()).reason(), Failure::NO_CAPACITY);
  first.reset();
  Must(capacity.Reserve(capacity.ShareOf(shape)));
}

TEST(Capacity, EvictsItsCacheWhileGuestsStillHaveRoomOnTheDisk) {
  SimulatedNode node;
  const auto left_in_cache = [&](uint64_t reserved_gibibytes) {
    const Options options{.reserved_disk_bytes = reserved_gibibytes << 30,
                          .disk_headroom_bytes = uint64_t{8} << 30};
    Broadcaster broadcaster;
    int cached = 3;
    Capacity capacity(options, node.machine.husk()->node->deps().host, broadcaster);
    capacity.Watch({.unused_bytes = [] { return uint64_t{0}; },
                    .evict = [&] { return cached > 0 && cached-- > 0; }});
    EXPECT_FALSE(capacity.IsShort());
    return cached;
  };
  EXPECT_EQ(left_in_cache(1006), 3);
  EXPECT_EQ(left_in_cache(1007), 0);
}

TEST(Stalls, AreReportedUntilTheyEndEvenToALaterHusk) {
  SimulatedNode node;
  node.center.guests_write = true;
  node.machine.files().FillDiskUntil(After(1h));
  Sleep(6s);
  EXPECT_EQ(node.vm().stall().reason(), Failure::DISK_FULL);
  node.machine.KillHusk(1s);
  node.Settle();
  EXPECT_EQ(node.vm().state(), Vm::RUNNING);
  EXPECT_EQ(node.vm().stall().reason(), Failure::DISK_FULL);

  node.machine.files().FillDiskUntil(Clock::now());
  Sleep(3s);
  EXPECT_FALSE(node.vm().has_stall());
}

TEST(RateLimits, LastThroughASuspensionAndARestart) {
  SimulatedNode node;
  node.machine.husk()->node->Delete(node.ref);
  StartRequest start = node.StartOf(node.ref);
  start.mutable_rate_limits()->set_disk_bytes_per_second(12345);
  Must(node.control().Start(start, {}));
  node.Settle();
  EXPECT_EQ(VmmOf(node).rate_limits.disk_bytes_per_second(), 12345);

  Must(node.control().Suspend(node.For<SuspendRequest>(), {}));
  node.machine.CutPower(1s);
  node.Settle();
  Must(node.control().Resume(node.For<ResumeRequest>(), {}));
  EXPECT_EQ(VmmOf(node).rate_limits.disk_bytes_per_second(), 12345);
}

TEST(LocalSnapshots, LetsOnlyASuspensionUseTheHeadroomAndOnlyADepartureTheReserve) {
  const Options options{.reserved_disk_bytes = 1000, .disk_headroom_bytes = 400};
  const LocalSnapshots disk(options);
  EXPECT_GT(disk.FolderOf({}).keep_free_bytes(), options.disk_floor_bytes());
  EXPECT_EQ(disk.FolderOf({}, Snapshot::Purpose::kSuspension).keep_free_bytes(), 1000);
  EXPECT_EQ(disk.FolderOf({}, Snapshot::Purpose::kDeparture).keep_free_bytes(), 0);
}

void WriteRecordsToAFullTmpfs(const std::string& directory) {
  ASSERT_EQ(unshare(CLONE_NEWNS), 0) << "this needs root";
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount("run", directory.c_str(), "tmpfs", 0, "size=9m"), 0);
  LocalFileSystem files(std::vector{directory});
  const Journal journal(files, directory + "/journal");
  Must(journal.ReadAll());

  // The second time, the ballast has taken back what the first time's records had.
  for (int round = 0; round < 2; ++round) {
    EXPECT_FALSE(WriteFile(directory + "/filler", std::string(10 << 20, 'x')));
    ASSERT_EQ(files.FreeBytes(directory), 0);
    Ref ref;
    for (int i = 0; i < 900; ++i) {
      ref.set_id(Cat(i));
      ASSERT_EQ(ErrorOf(journal.Write(ref, ref)), "(no error)") << i;
    }
    for (const Journal::Entry& entry : Must(journal.ReadAll())) journal.Remove(entry.ref);
    Must(journal.Write(ref, ref));
  }
  EXPECT_EQ(umount2(directory.c_str(), MNT_DETACH), 0);
}

TEST(Ballast, LetsTheJournalGoOnWhenSomethingElseHasFilledItsFileSystem) {
  const TemporaryDirectory directory = Must(TemporaryDirectory::Create());
  // The mount namespace is that thread's alone.
  std::async(std::launch::async, WriteRecordsToAFullTmpfs, directory.path()).get();
}

}  // namespace
}  // namespace ramet::husk
