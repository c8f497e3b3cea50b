#include "shim/store/disk.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shim/store/compaction.h"

namespace ramet::store {
namespace {

// From this size on, one call that allocates a write's blocks costs less than the node's file
// system reserving them page by page. If it fails, so does the write.
constexpr uint64_t kAllocateAheadBytes = 256 << 10;
constexpr uint64_t kToleratedWaste = 4 * kMiB;

Result<> ReadLayer(const Layer& layer, uint64_t offset, Scatter to) {
  while (to.size() > 0) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        preadv(layer.fd.get(), to.pieces().data(), to.count(), static_cast<off_t>(offset)));
    if (count < 0) return Errno("read a disk layer");
    if (count == 0) break;
    offset += count;
    to = to.Part(count);
  }
  to.Zero();
  return {};
}

}  // namespace

Result<Fd> ReopenReadOnly(int fd) { return Open(Cat("/proc/self/fd/", fd), O_RDONLY); }

Result<Top> MakeTop(const std::string& directory) {
  Fd write = TRY(Open(directory, O_TMPFILE | O_RDWR));
  Fd read = TRY(ReopenReadOnly(write.get()));
  return Top{std::move(write), std::move(read)};
}

Disk::Disk(DiskState state, Top top) : state_(std::move(state)) { SetTop(std::move(top)); }

void Disk::SetTop(Top top) {
  top_ = MakeLayer(std::move(top.read));
  top_writer_ = std::move(top.write);
}

uint64_t Disk::TopBytes() const {
  const std::scoped_lock lock(mutex_);
  return UsageOf(top_writer_).bytes;
}

uint64_t Disk::WrittenBytes() const {
  const std::scoped_lock lock(mutex_);
  return earlier_tops_bytes_ + UsageOf(top_writer_).bytes;
}

uint64_t Disk::FreeBytes() const {
  const std::scoped_lock lock(mutex_);
  struct statfs disk {};
  return fstatfs(top_writer_.get(), &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
}

uint64_t Disk::bytes() const {
  const std::scoped_lock lock(mutex_);
  return state_.bytes;
}

Result<Range> Disk::Check(uint64_t offset, uint64_t size) const {
  const uint64_t end = bytes();
  if ((offset | size) % kPageBytes != 0 || offset > end || size > end - offset) {
    return Fail(size, " bytes at ", offset, " are unaligned or outside the disk");
  }
  return Range{offset, offset + size};
}

Result<> Disk::Read(uint64_t offset, const Scatter& to) const {
  const Range whole = TRY(Check(offset, to.size()));
  const std::scoped_lock lock(mutex_);
  for (const auto& [range, layer] : state_.map.Slice(whole)) {
    TRY(ReadLayer(layer ? *layer : *state_.base, range.start,
                  to.Part(range.start - offset, range.size())));
  }
  return {};
}

Result<> Disk::Write(uint64_t offset, const Scatter& from) {
  TRY(Check(offset, from.size()));
  const std::scoped_lock lock(mutex_);
  return WriteTop(offset, from);
}

Result<> Disk::WriteTop(uint64_t offset, const Scatter& from) {
  if (state_.map.size() >= kMaxDiskExtents) return Fail("the disk is too fragmented");
  if (from.size() >= kAllocateAheadBytes) {
    (void)fallocate(top_writer_.get(), 0, static_cast<off_t>(offset),
                    static_cast<off_t>(from.size()));
  }
  for (size_t done = 0; done < from.size();) {
    const Scatter rest = from.Part(done);
    const ssize_t count = TEMP_FAILURE_RETRY(pwritev(
        top_writer_.get(), rest.pieces().data(), rest.count(), static_cast<off_t>(offset + done)));
    if (count < 0) return Errno("write a disk layer");
    done += count;
  }
  state_.map.Assign({offset, offset + from.size()}, top_);
  return ledger_.Record({offset, offset + from.size()}, Ledger::kWritten);
}

Result<> Disk::Discard(uint64_t offset, uint64_t size) {
  const Range range = TRY(Check(offset, size));
  const std::scoped_lock lock(mutex_);
  if (state_.map.size() > kMaxDiskExtents + 1) return Fail("the disk is too fragmented");
  for (const auto& [part, layer] : state_.map.Slice(range)) {
    if (layer) TRY(ledger_.Record(part, Ledger::kDiscarded));
  }
  state_.map.Assign(range, nullptr);
  // Only saves space: nothing reads that part of the top any more.
  (void)fallocate(top_writer_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(offset), static_cast<off_t>(size));
  return {};
}

Result<> Disk::Compact(uint64_t keep_free_bytes) {
  const uint64_t free_bytes = FreeBytes();
  std::unique_lock lock(mutex_);
  std::map<LayerRef, uint64_t> live = state_.map.BytesByLayer();
  std::erase_if(live, [&](const auto& each) { return each.first == top_ || each.first->pinned; });
  std::set<LayerRef> leaving = Surplus(live, kMaxLayers);
  for (const LayerRef& layer : MostlyShadowed(live, kToleratedWaste)) {
    if (free_bytes < keep_free_bytes + live[layer]) continue;
    keep_free_bytes += live[layer];
    leaving.insert(layer);
  }
  if (leaving.empty()) return {};
  const std::vector<Extent> extents = state_.map.Extents();
  lock.unlock();

  std::vector<char> buffer(kMiB);
  for (const auto& [whole, from] : extents) {
    if (!leaving.contains(from)) continue;
    for (uint64_t at = whole.start; at < whole.end; at += buffer.size()) {
      const std::scoped_lock step(mutex_);
      // The guest may have written here since.
      for (const auto& [range, layer] : state_.map.Slice({at, std::min(at + kMiB, whole.end)})) {
        if (layer != from) continue;
        const Scatter bytes(buffer.data(), range.size());
        TRY(ReadLayer(*layer, range.start, bytes));
        TRY(WriteTop(range.start, bytes));
      }
    }
  }
  return {};
}

void Disk::Grow(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  state_.bytes = std::max(state_.bytes, bytes);
}

std::pair<DiskState, LayerRef> Disk::BeginLedger(Ledger ledger) {
  const std::scoped_lock lock(mutex_);
  ledger_ = std::move(ledger);
  return {state_, top_};
}

DiskState Disk::Fork(Top next) {
  const std::scoped_lock lock(mutex_);
  earlier_tops_bytes_ += UsageOf(top_writer_).bytes;
  SetTop(std::move(next));
  return state_;
}

}  // namespace ramet::store
