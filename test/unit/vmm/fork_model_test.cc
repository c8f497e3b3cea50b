// Drives random writes, forks and deletions over real memfds and a real userfaultfd, and compares
// every machine with a plain copy.
#include <sys/socket.h>

#include <atomic>
#include <cstring>
#include <random>
#include <shared_mutex>

#include "lib/base/frame.h"
#include "shim/vmm/memory/guest_memory.h"
#include "test/unit/results.h"

namespace ramet::vmm {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kSize = 24 * kMiB;
constexpr size_t kPages = kSize / kPageBytes;
constexpr size_t kWriters = 2;
// Tight, so that a small memory reaches every limit.
constexpr ForkLimits kLimits = {.most_bytes = 2 * kSize,
                                .extents = 24,
                                .holes = 3,
                                .layers = 4,
                                .patch_bytes = 64 << 10,
                                .pause_bytes = 64 << 10,
                                .waste_bytes = 256 << 10};

// A value for each page, which has it in its first and last words.
using Model = std::vector<uint64_t>;

struct Snapshot {
  ExtentMap map;
  Model model = Model(kPages);
  store::Patch patch;
};

MemoryHost Host(bool background) {
  MemoryHost host = Must(MemoryHost::Open());
  host.userfaultfd = background ? Must(Pager::OpenUserfaultfd()) : Fd();
  return host;
}

void Unexpected(const Error& error) {
  ADD_FAILURE() << error.message;
  std::abort();
}

class ModelVm {
 public:
  ModelVm(const Snapshot& from, bool background, uint64_t seed)
      : memory_(Must(GuestMemory::Create(Host(background), kSize, from.map, Unexpected, kLimits))),
        model_(from.model) {
    Must(memory_->Apply(from.patch));
    for (size_t i = 0; i < kWriters; ++i) {
      writers_.emplace_back([=, this](const std::stop_token& stop) { Write(stop, i, seed + i); });
    }
  }

  ~ModelVm() {
    writers_.clear();
    for (size_t page = 0; page < kPages; ++page) Check(page);
    memory_->AwaitCopies();
  }

  // `before_copy` runs while the new layer is still empty.
  Snapshot Fork(const std::function<void(const Snapshot&)>& before_copy = {}) {
    GuestMemory::Supplies supplies = Must(memory_->PrepareFork());
    std::unique_lock pause = Pause();
    const MemoryFork fork = Must(memory_->Fork(supplies));
    EXPECT_LE(fork.map.size(), kLimits.extents + 2 * (kLimits.holes + 1) + kLimits.holes);
    EXPECT_LE(fork.map.BytesByLayer().size(), kLimits.layers + 3);
    if (memory_->copies_in_background()) {
      EXPECT_LE(fork.bytes_copied_in_pause, kLimits.patch_bytes + kLimits.pause_bytes);
    }
    copied_later += fork.bytes_copied_later;
    const Snapshot snapshot{fork.map, model_, fork.patch};
    pause.unlock();
    Must(supplies.staging.Flush());
    if (before_copy) before_copy(snapshot);
    memory_->Resume();
    return snapshot;
  }

  // Whatever is dense, and one huge page that needn't be.
  void Collapse(uint64_t offset) {
    std::vector<Range> huge_pages = Must(memory_->FindDense());
    std::ranges::copy(memory_->FindRemnants(), std::back_inserter(huge_pages));
    huge_pages.push_back({offset, offset + kHugePageBytes});
    const std::unique_lock pause = Pause();
    for (const Range& each : huge_pages) collapsed += memory_->Collapse(each) ? each.size() : 0;
  }

  static inline uint64_t copied_later = 0;
  static inline uint64_t collapsed = 0;

 private:
  std::unique_lock<std::shared_mutex> Pause() {
    pausing_ = true;
    std::unique_lock pause(running_);
    pausing_ = false;
    return pause;
  }

  uint64_t* Words(size_t page) const {
    return reinterpret_cast<uint64_t*>(memory_->bytes().data() + page * kPageBytes);
  }

  void Check(size_t page) const {
    const uint64_t first = Words(page)[0], last = Words(page)[511];
    if (first == model_[page] && last == model_[page]) return;
    Unexpected(Fail("page ", page, " has ", first, " and ", last, ", not ", model_[page]));
  }

  // Each writer has every other run of 8 pages.
  void Write(const std::stop_token& stop, size_t writer, uint64_t seed) {
    std::mt19937_64 random(seed);
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(1ms);
      if (pausing_) continue;
      const std::shared_lock running(running_);
      const size_t first = random() % kPages;
      const size_t count = random() % 16 == 0 ? random() % 600 : random() % 4 + 1;
      const uint64_t action = random() % 8;
      for (size_t page = first; page < std::min(first + count, kPages); ++page) {
        if (page / 8 % kWriters != writer) continue;
        Check(page);
        if (action == 0) memory_->Discard({page * kPageBytes, (page + 1) * kPageBytes});
        if (action < 6) Words(page)[0] = Words(page)[511] = model_[page] = random();
      }
    }
  }

  std::unique_ptr<GuestMemory> memory_;
  Model model_;
  std::shared_mutex running_;
  std::atomic<bool> pausing_ = false;
  std::vector<std::jthread> writers_;
};

void RunModel(uint64_t seed, bool background) {
  SCOPED_TRACE(Cat("seed ", seed));
  std::mt19937_64 random(seed);
  std::vector<std::unique_ptr<ModelVm>> vms;
  std::vector<Snapshot> kept(3);
  const auto start = [&](const Snapshot& from) {
    vms.push_back(std::make_unique<ModelVm>(from, background, random()));
  };
  start({});
  for (int step = 0; step < 60; ++step) {
    std::this_thread::sleep_for(random() % 12 * 1ms);
    ModelVm& vm = *vms[random() % vms.size()];
    if (random() % 3 == 0) vm.Collapse(random() % kSize / kHugePageBytes * kHugePageBytes);
    // Several in a row overlap, and a child that starts before the copy surely has to wait for it.
    for (uint64_t forks = random() % 3 + 1; forks > 0; --forks) {
      kept[random() % kept.size()] = random() % 3 == 0 ? vm.Fork(start) : vm.Fork();
    }
    if (random() % 2 == 0) vms.back()->Fork(start);
    if (random() % 4 == 0) start(kept[random() % kept.size()]);
    while (vms.size() > 3) vms.erase(vms.begin() + static_cast<long>(random() % vms.size()));
  }
}

using SeededForkModel = testing::TestWithParam<uint64_t>;
INSTANTIATE_TEST_SUITE_P(Seeds, SeededForkModel, testing::Values(1, 2, 3));

TEST_P(SeededForkModel, EveryMachineMatchesAPlainCopy) {
  ModelVm::copied_later = ModelVm::collapsed = 0;
  RunModel(GetParam(), /*background=*/true);
  EXPECT_GT(ModelVm::collapsed, 0);
  EXPECT_GT(ModelVm::copied_later, kSize);
}

TEST(ForkModel, AlsoWithoutUserfaultfd) {
  ModelVm::copied_later = 0;
  RunModel(4, /*background=*/false);
  EXPECT_EQ(ModelVm::copied_later, 0);
}

TEST(Fork, AChildIsToldOfALostLayerAndNeverReadsItsZeros) {
  auto [copier, joins] = Must(SocketPair(SOCK_SEQPACKET));
  ExtentMap map;
  map.Assign({0, kSize}, std::make_shared<const Layer>(
                             Layer{Must(MakeMemfd("test", kSize)), std::move(joins)}));
  EXPECT_EXIT(
      {
        const auto child = Must(GuestMemory::Create(Host(true), kSize, map, [](const Error& error) {
          fputs(error.message.c_str(), stderr);
          _exit(7);
        }));
        std::thread([&] {
          std::this_thread::sleep_for(50ms);
          shutdown(copier.get(), SHUT_RDWR);
          std::vector<Fd> channels;
          (void)ReceiveFrame(copier.get(), 0, Clock::now(), &channels);
        }).detach();
        _exit(*static_cast<volatile char*>(child->bytes().data()));
      },
      testing::ExitedWithCode(7), "died before its memory had been copied");
  copier = Fd();
  EXPECT_EQ(GuestMemory::Create(Host(true), kSize, map, Unexpected).error().code, kLayerLost);
}

TEST(Fork, CarriesMemoryThatWasAddedBetweenForks) {
  const auto fork_of = [](GuestMemory& memory) {
    GuestMemory::Supplies supplies = Must(memory.PrepareFork());
    const MemoryFork fork = Must(memory.Fork(supplies));
    Must(supplies.staging.Flush());
    memory.Resume();
    memory.AwaitCopies();
    auto child =
        Must(GuestMemory::Create(Host(true), memory.bytes().size(), fork.map, Unexpected, kLimits));
    Must(child->Apply(fork.patch));
    return child;
  };
  const auto memory = Must(GuestMemory::Create(Host(true), kSize, {}, Unexpected, kLimits));
  std::ranges::fill(memory->bytes(), 1);
  fork_of(*memory);
  EXPECT_FALSE(memory->Grow(2 * kSize, [](auto) { return Error{}; }));
  EXPECT_EQ(memory->bytes().size(), kSize);
  Must(memory->Grow(2 * kSize, [](auto) { return Result<>(); }));
  std::ranges::fill(memory->bytes().subspan(kSize / 2, kSize), 2);
  const auto child = fork_of(*fork_of(*memory));
  EXPECT_EQ(memcmp(child->bytes().data(), memory->bytes().data(), 2 * kSize), 0);
  EXPECT_EQ(child->bytes()[kSize], 2);
}

TEST(Fork, SealsItsLayersAndCopiesNoFreshMemory) {
  const auto memory = Must(GuestMemory::Create(Host(true), kSize, {}, Unexpected));
  std::ranges::fill(memory->bytes().first(8 * kMiB), 1);
  EXPECT_EQ(Must(memory->Usage()).private_bytes, 8 * kMiB);
  GuestMemory::Supplies supplies = Must(memory->PrepareFork());
  const MemoryFork fork = Must(memory->Fork(supplies));
  memory->Resume();
  memory->AwaitCopies();
  EXPECT_EQ(fork.bytes_copied_in_pause + fork.bytes_copied_later, 0);
  ASSERT_EQ(fork.map.size(), 1);
  EXPECT_TRUE(IsSealed(fork.map.Extents()[0].layer->fd));
  EXPECT_EQ(Must(memory->Usage()).private_bytes, 0);

  std::ranges::fill(memory->bytes().subspan(6 * kMiB, 4 * kMiB), 2);
  EXPECT_EQ(Must(memory->Usage()).private_bytes, 4 * kMiB);
  memory->Discard({0, kSize});
  EXPECT_EQ(Must(memory->Usage()).private_bytes, 0);
  EXPECT_THAT(Must(memory->Usage()).layers, testing::IsEmpty());
}

}  // namespace
}  // namespace ramet::vmm
