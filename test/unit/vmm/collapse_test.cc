#include "shim/vmm/memory/collapse.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/mman.h>

#include "shim/vmm/memory/scan.h"
#include "test/unit/results.h"

namespace ramet::vmm {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kHuge = kHugePageBytes;
constexpr uint64_t kGuestBytes = 64 * kHuge;

// The numbers of the huge pages in the plan, sorted.
std::vector<uint64_t> Planned(const std::vector<Range>& overwritten,
                              const std::vector<uint64_t>& collapsed = {}, size_t most = 24) {
  HugePages offsets;
  for (const uint64_t number : collapsed) offsets.insert(number * kHuge);
  std::vector<uint64_t> numbers;
  for (const Range& page : PlanCollapse(overwritten, offsets, kGuestBytes, most)) {
    numbers.push_back(page.start / kHuge);
  }
  std::ranges::sort(numbers);
  return numbers;
}

Range Whole(uint64_t number) { return {number * kHuge, (number + 1) * kHuge}; }

TEST(PlanCollapse, TakesAHugePageOnceHalfOfItIsOverwritten) {
  EXPECT_THAT(Planned({{kHuge, kHuge * 3 / 2 - kPageBytes}}), IsEmpty());
  EXPECT_THAT(Planned({{kHuge, kHuge * 3 / 2}}), ElementsAre(1));
  EXPECT_THAT(Planned({{kHuge * 3 / 4, kHuge * 9 / 4}}), ElementsAre(1));
  std::vector<Range> alternate;
  for (uint64_t at = 0; at < kHuge; at += 2 * kPageBytes)
    alternate.push_back({at, at + kPageBytes});
  EXPECT_THAT(Planned(alternate), ElementsAre(0));
}

TEST(PlanCollapse, RunsAheadOfAWriterByAsMuchAsItHasCome) {
  EXPECT_THAT(Planned({Whole(12)}, {10, 11}), ElementsAre(12, 13, 14));
  EXPECT_THAT(Planned({Whole(9)}, {10, 11}), ElementsAre(7, 8, 9));
  EXPECT_THAT(Planned({Whole(13)}, {10, 11}), ElementsAre(13));
  const auto begun = [](uint64_t pages) {
    return Range{12 * kHuge, 12 * kHuge + pages * kPageBytes};
  };
  EXPECT_THAT(Planned({begun(32)}, {10, 11}), ElementsAre(12, 13, 14));
  EXPECT_THAT(Planned({begun(32), {14 * kHuge, 14 * kHuge + kPageBytes}}, {10, 11}),
              ElementsAre(12, 13));
  EXPECT_THAT(Planned({begun(31)}, {10, 11}), IsEmpty());
}

TEST(PlanCollapse, FollowsAWriterThatJumpsOnlyIfItHasJustBeenDense) {
  const std::vector<Range> begun{{41 * kHuge, 41 * kHuge + 32 * kPageBytes}};
  EXPECT_THAT(PlanCollapse(begun, {kHuge}, kGuestBytes, 24, false), IsEmpty());
  EXPECT_THAT(PlanCollapse(begun, {kHuge}, kGuestBytes, 24, true), ElementsAre(Whole(41)));
}

TEST(FaultPacer, IsDueWithNoFaultsOnlyAfterACollapse) {
  const auto comes_due = [](std::optional<Range> last) {
    FaultPacer pacer;
    pacer.Scanned(last);
    bool due = false;
    for (int i = 0; i < 100; ++i) due |= pacer.IsDue();
    return due;
  };
  EXPECT_TRUE(comes_due(Whole(1)));
  EXPECT_FALSE(comes_due(std::nullopt));
}

TEST(FaultPacer, ForgetsItsBackOffAtAFork) {
  FaultPacer pacer;
  for (int i = 0; i < 10; ++i) pacer.Scanned(std::nullopt);
  EXPECT_FALSE(pacer.IsDue());
  const Mapping pages = Must(Mapping::Reserve(2 * kHuge));
  Must(pages.Map({0, pages.size()}, Must(MakeMemfd("test", pages.size())), MAP_PRIVATE));
  std::fill_n(pages.data(), pages.size(), 'x');
  FaultPacer forked = pacer;
  forked.NoteForks(1);
  EXPECT_TRUE(forked.IsDue());
  EXPECT_FALSE(pacer.IsDue());
}

TEST(PlanCollapse, StaysWithinTheMemoryAndTheLimit) {
  EXPECT_THAT(Planned({Whole(62)}, {58, 59, 60, 61}), ElementsAre(62, 63));
  EXPECT_THAT(Planned({Whole(1)}, {2, 3, 4, 5}), ElementsAre(0, 1));
  EXPECT_THAT(Planned({{0, kGuestBytes}}, {}, 3), ElementsAre(0, 1, 2));
}

TEST(PlanCollapse, AWriterThatGoesOnInOrderSeldomWaitsAndHoldsLittleInVain) {
  HugePages collapsed;
  int waits = 0;
  for (uint64_t at = 0; at < kGuestBytes; at += kHuge) {
    if (collapsed.contains(at)) continue;
    ++waits;
    for (const Range& page : PlanCollapse({{at, at + kHuge / 2}}, collapsed, kGuestBytes, 24)) {
      collapsed.insert(page.start);
    }
    EXPECT_LE(collapsed.size() * kHuge, 2 * (at + kHuge / 2));
  }
  EXPECT_LE(waits, 7);
}

TEST(PlanCollapse, SoDoesOneThatGetsItsBlocksFromTheTopDown) {
  HugePages collapsed;
  uint64_t waits = 0, begun = 0;
  for (uint64_t block = kGuestBytes; block > 0; block -= 2 * kHuge) {
    for (const uint64_t at : {block - 2 * kHuge, block - kHuge}) {
      ++begun;
      if (collapsed.contains(at)) continue;
      const Range written{at, at + (waits++ == 0 ? kHuge / 2 : 32 * kPageBytes)};
      for (const Range& page : PlanCollapse({written}, collapsed, kGuestBytes, 24)) {
        collapsed.insert(page.start);
      }
      EXPECT_TRUE(collapsed.contains(at)) << at / kHuge;
      EXPECT_LE(collapsed.size(), 2 * begun);
    }
  }
  EXPECT_LE(waits, 9U);
}

// A private mapping of a file with pages in it, of which `written` are then overwritten.
struct Overwritten {
  explicit Overwritten(const std::vector<Range>& written) {
    Must(WriteAll(file.get(), std::string(kGuestBytes / 8, 'x')));
    Must(mapping.Map({0, kGuestBytes}, file, MAP_PRIVATE));
    EXPECT_EQ(std::count(mapping.data(), mapping.data() + kHuge, 'x'), kHuge);
    for (const Range& range : written) std::fill_n(mapping.data() + range.start, range.size(), 'y');
  }

  const Fd pagemap = Must(Open("/proc/self/pagemap", O_RDONLY));
  const Fd file = Must(MakeMemfd("test", kGuestBytes));
  const Mapping mapping = Must(Mapping::Reserve(kGuestBytes));
};

// More runs than one call reports, and one that spans page tables.
std::vector<Range> ManyRuns() {
  std::vector<Range> runs;
  for (uint64_t at = kPageBytes; runs.size() < 700; at += 3 * kPageBytes) {
    runs.push_back({at, at + kPageBytes});
  }
  runs.push_back({9 * kHuge - kPageBytes, 14 * kHuge + kPageBytes});
  return runs;
}

TEST(ScanOverwritten, FindsWhatWasWrittenAndNotWhatWasRead) {
  const Overwritten memory(ManyRuns());
  EXPECT_EQ(Must(ScanOverwritten(memory.pagemap, memory.mapping, {{0, kGuestBytes}})), ManyRuns());
  EXPECT_THAT(Must(ScanOverwritten(memory.pagemap, memory.mapping, {Whole(7), Whole(10)})),
              ElementsAre(Whole(10)));
}

TEST(ScanOverwritten, FindsTheSameUnderAKernelThatIsTooOldToScan) {
  const auto scan_without_the_ioctl = [] {
    const Overwritten memory(ManyRuns());
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 0);
    if (seccomp_load(filter) < 0) return false;
    return Must(ScanOverwritten(memory.pagemap, memory.mapping, {{0, kGuestBytes}})) == ManyRuns();
  };
  EXPECT_EXIT(_exit(scan_without_the_ioctl() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace ramet::vmm
