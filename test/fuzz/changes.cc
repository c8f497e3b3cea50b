// A guest's ext4 with any of its bytes changed, as either side of a diff and as any side of a
// merge.
#include "test/fuzz/fuzz.h"
#include "test/unit/changes/trees.h"

namespace ramet {
namespace {

struct Seed {
  Seed() {
    const std::string text(5000, 'x'), far(100, 'y');
    disk = Must(
        changes::WithLayer({}, {{"a/b/file", text},
                                {"a/link", far, changes::kLink},
                                {"a/twin", "a/b/file", 0644},
                                {"node", "", S_IFCHR | 0600},
                                {"marked", "1\n", S_IFREG, {{"user.a", "b"}, {"user.c", far}}}}));
    const auto ext4 = Must(changes::Ext4::Open("seed", disk));
    for (uint64_t block = 0; block < ext4->blocks(); ++block) {
      const std::string bytes = Must(ext4->Read({block, block + 1}));
      if (bytes.find_first_not_of('\0') != std::string::npos) blocks.push_back(block);
    }
  }

  store::DiskState disk;
  // Those that aren't zero.
  std::vector<uint64_t> blocks;
};

void CheckEvents(const Result<std::vector<changes::Event>>& events) {
  if (!events) return;
  for (const changes::Event& event : *events) {
    if (event.has_change()) Require(paths::IsClean(event.change().path()));
    if (event.piece().has_step()) Require(paths::IsClean("/" + event.piece().step().path()));
  }
}

}  // namespace

void Fuzz(const std::string& bytes) {
  Require(paths::Quote(bytes).find_first_of("\033\n\r") == std::string::npos);
  if (const Result<std::string> clean = paths::Clean(bytes)) Require(paths::IsClean(*clean));

  static const Seed seed;
  Input input(bytes);
  store::DiskState damaged = seed.disk;
  for (int pokes = 0; pokes < 8 && !input.empty(); ++pokes) {
    const uint64_t block = seed.blocks[input.Take() % seed.blocks.size()];
    const uint64_t offset = block * changes::kBlockBytes + input.Take<uint16_t>() % 4096;
    damaged = Must(changes::Poked(damaged, offset, input.Bytes(1 + input.Take() % 16)));
  }
  changes::Query query;
  query.set_detail(changes::Query::PATCH);
  CheckEvents(changes::RunOn({seed.disk, damaged}, query));
  CheckEvents(changes::RunOn({damaged, seed.disk}, query));
  query.mutable_merge()->set_resolution(changes::Merge::THEIRS);
  CheckEvents(changes::RunOn({seed.disk, seed.disk, damaged}, query));
  CheckEvents(changes::RunOn({damaged, damaged, seed.disk}, query));
}

}  // namespace ramet
