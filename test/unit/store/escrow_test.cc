#include "shim/store/escrow.h"

#include <random>

#include "shim/store/layer_table.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

constexpr uint64_t kEscrowedPages = 8192;

std::string BytesOn(const Disk& disk) {
  std::string bytes(disk.bytes(), '?');
  Must(disk.Read(0, Scatter(bytes.data(), bytes.size())));
  return bytes;
}

std::vector<std::string> Salvaged(const Fd& box) {
  Salvage salvage = Must(ReadEscrow(box));
  const LayerReader layers = Must(LayerReader::Create(salvage.state, salvage.fds));
  std::vector<std::string> disks;
  for (const snapshot::Disk& disk : salvage.state.disks())
    disks.push_back(BytesOn(Disk(Must(layers.Read(disk)), Must(MakeTop("/tmp")))));
  return disks;
}

TEST(Escrow, HasEveryWriteAndDiscardWhenItsVmmIsGone) {
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<std::string> expected;
    Fd box;
    {
      const Escrow escrow = Must(Escrow::Create());
      box = Must(Duplicate(escrow.box().get()));
      std::deque<Disk> disks;
      for (const char fill : {'a', 'b'}) {
        Top base = Must(MakeTop("/tmp"));
        Must(WriteAll(base.write.get(), std::string(kEscrowedPages / 2 * kPageBytes, fill)));
        disks.emplace_back(DiskState{kEscrowedPages * kPageBytes, MakeLayer(std::move(base.read))},
                           Must(MakeTop("/tmp")));
      }
      Must(escrow.Deposit(disks));
      for (int step = 0; step < 300; ++step) {
        Disk& disk = disks[random() % disks.size()];
        std::string bytes((random() % 128 + 1) * kPageBytes, static_cast<char>(step));
        const uint64_t offset = random() % (kEscrowedPages - 128) * kPageBytes;
        Must(random() % 3 == 0 ? disk.Discard(offset, bytes.size())
                               : disk.Write(offset, Scatter(bytes.data(), bytes.size())));
        if (random() % 20 != 0) continue;
        for (Disk& each : disks) {
          Must(each.Compact());
          each.Fork(Must(MakeTop("/tmp")));
        }
        Must(escrow.Deposit(disks));
        if (seed % 2 == 0) escrow.Prune();
      }
      for (const Disk& disk : disks) expected.push_back(BytesOn(disk));
    }
    EXPECT_TRUE(Salvaged(box) == expected) << "seed " << seed;
    EXPECT_TRUE(Salvaged(box) == expected) << "they stay in the box";
  }
}

TEST(Escrow, OfAVmmThatHadNoGuestSaysSo) {
  EXPECT_THAT(ErrorOf(ReadEscrow(Must(Escrow::Create()).box())), testing::HasSubstr("no disks"));
}

}  // namespace
}  // namespace ramet::store
