#include "shim/store/disk.h"

#include <rapidcheck.h>

#include <random>

#include "shim/store/layer_table.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

using testing::HasSubstr;

TEST(ExtentMap, AgreesWithAnArrayAndStaysMinimal) {
  const std::array<LayerRef, 3> layers = {nullptr, std::make_shared<Layer>(),
                                          std::make_shared<Layer>()};
  EXPECT_TRUE(rc::check([&](const std::vector<std::array<uint8_t, 3>>& steps) {
    ExtentMap map;
    std::vector<LayerRef> model(64);
    for (const auto& [start, size, layer] : steps) {
      const Range range{start % 48U, start % 48U + size % 16U};
      map.Assign(range, layers[layer % 3]);
      std::fill_n(&model[range.start], range.size(), layers[layer % 3]);
    }
    std::vector<LayerRef> seen;
    for (const auto& [range, layer] : map.Slice({0, 64})) {
      RC_ASSERT(range.start == seen.size() && range.size() > 0);
      RC_ASSERT(static_cast<bool>(seen.empty() || seen.back() != layer));
      seen.insert(seen.end(), range.size(), layer);
    }
    RC_ASSERT(static_cast<bool>(seen == model));
  }));
}

std::string Contents(const Disk& disk) {
  std::string bytes(disk.bytes(), '?');
  Must(disk.Read(0, Scatter(bytes.data(), bytes.size())));
  return bytes;
}

TEST(Disk, EachForkKeepsItsInstantInFewLayers) {
  constexpr uint64_t kPages = 64;
  Top base = Must(MakeTop("/tmp"));
  std::string blank(kPages / 2 * kPageBytes, 'b');
  Must(WriteAll(base.write.get(), blank));
  blank.resize(kPages * kPageBytes);
  Disk disk({blank.size(), std::make_shared<const Layer>(Layer{std::move(base.read)})},
            Must(MakeTop("/tmp")));

  std::mt19937 random(1);
  std::string model = blank;
  std::vector<std::pair<DiskState, std::string>> forks;
  for (int step = 0; step < 100; ++step) {
    const uint64_t offset = random() % (kPages - 3) * kPageBytes;
    std::string bytes((random() % 3 + 1) * kPageBytes, static_cast<char>(step));
    if (step % 7 == 0) {
      bytes = blank.substr(offset, bytes.size());
      Must(disk.Discard(offset, bytes.size()));
    } else {
      Must(disk.Write(offset, Scatter(bytes.data(), bytes.size())));
    }
    model.replace(offset, bytes.size(), bytes);
    Must(disk.Compact());
    forks.emplace_back(disk.Fork(Must(MakeTop("/tmp"))), model);
    EXPECT_LE(forks.back().first.map.BytesByLayer().size(), Disk::kMaxLayers + 1);
  }
  for (const auto& [state, expected] : forks) {
    EXPECT_TRUE(Contents(Disk(state, Must(MakeTop("/tmp")))) == expected);
  }
}

TEST(Disk, KeepsAMostlyShadowedLayerWhileThereIsNoRoomToCopyIt) {
  constexpr uint64_t kBytes = 80 * kMiB;
  Disk disk({kBytes, std::make_shared<const Layer>(Layer{Must(MakeTop("/tmp")).read})},
            Must(MakeTop("/tmp")));
  std::string bytes(kMiB, 'x');
  for (uint64_t at = 0; at < kBytes; at += kMiB) Must(disk.Write(at, Scatter(bytes.data(), kMiB)));
  disk.Fork(Must(MakeTop("/tmp")));
  Must(disk.Discard(kMiB, kBytes - kMiB));

  Must(disk.Compact(/*keep_free_bytes=*/2 * disk.FreeBytes()));
  EXPECT_EQ(disk.TopBytes(), 0);
  Must(disk.Compact());
  EXPECT_GE(disk.TopBytes(), kMiB);
  EXPECT_GE(disk.WrittenBytes(), kBytes + kMiB);
}

TEST(LayerTable, RoundTripsAMapAndRefusesABadOne) {
  ExtentMap map;
  const auto layer =
      std::make_shared<const Layer>(Layer{.fd = Must(MakeTop("/tmp")).read, .pinned = true});
  map.Assign({0, 4096}, layer);
  map.Assign({8192, 16384}, layer);
  snapshot::Snapshot snapshot;
  LayerWriter writer(snapshot);
  snapshot::Map columns = writer.Add(map);
  ASSERT_EQ(writer.fds().size(), 1);

  std::vector<Fd> fds;
  EXPECT_THAT(ErrorOf(LayerReader::Create(snapshot, fds)), HasSubstr("was not sent"));
  fds.push_back(Must(Duplicate(writer.fds()[0])));
  const LayerReader reader = Must(LayerReader::Create(snapshot, fds));
  const ExtentMap read = Must(reader.Read(columns, 16384));
  EXPECT_EQ(read.Holes({0, 16384}), (std::vector<Range>{{4096, 8192}}));
  EXPECT_TRUE(read.Extents()[1].layer->pinned);

  EXPECT_THAT(ErrorOf(reader.Read(columns, 12288)), HasSubstr("out of bounds"));
  columns.set_layers(0, 5);
  EXPECT_THAT(ErrorOf(reader.Read(columns, 16384)), HasSubstr("no layer 5"));
  columns.add_starts(0);
  EXPECT_THAT(ErrorOf(reader.Read(columns, 16384)), HasSubstr("differ in length"));
}

TEST(Disk, PinnedLayersDoNotCountAsTooMany) {
  DiskState state{.bytes = kMiB, .base = MakeLayer(Must(MakeTop("/tmp")).read)};
  for (uint64_t i = 0; i <= Disk::kMaxLayers + 1; ++i) {
    Layer layer{.fd = Must(MakeTop("/tmp")).read, .pinned = i > 0};
    state.map.Assign({i * kPageBytes, (i + 1) * kPageBytes},
                     std::make_shared<const Layer>(std::move(layer)));
  }
  Disk disk(state, Must(MakeTop("/tmp")));
  Must(disk.Compact());
  EXPECT_EQ(disk.TopBytes(), 0);
}

}  // namespace
}  // namespace ramet::store
