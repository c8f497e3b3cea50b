#include "shim/vmm/memory/copier.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/base/frame.h"

namespace ramet::vmm {
namespace {

// A fault waits for at most the chunk being copied and its own.
constexpr uint64_t kChunkBytes = 32 * kPageBytes;
// Copied pages are freed in batches, so a fork never doubles the source's memory.
constexpr uint64_t kFreeBytes = 8 * kMiB;
constexpr auto kAncestorTimeout = std::chrono::minutes(5);

}  // namespace

Copier::Copier(Fd layer, Fd joins, const Mapping& aside, const std::vector<Extent>& extents,
               const Pager* pager)
    : layer_(std::move(layer)), joins_(std::move(joins)), aside_(aside), pager_(pager) {
  for (const auto& [range, from] : extents) {
    for (uint64_t at = range.start; at < range.end; at += kChunkBytes) {
      chunks_.push_back({{{at, std::min(at + kChunkBytes, range.end)}, from}});
    }
  }
}

Result<> Copier::Run() {
  if (pager_ != nullptr) window_.emplace(TRY(pager_->OpenForFilling(layer_)));
  uint64_t freed = 0;
  for (Chunk& chunk : chunks_) {
    TRY(Serve());
    TRY(Copy(chunk));
    if (const uint64_t end = chunk.from.range.end; end - freed >= kFreeBytes) {
      madvise(aside_.data() + freed, end - freed, MADV_DONTNEED);
      freed = end;
    }
  }
  TRY(Serve());
  window_.reset();
  return Seal(layer_);
}

Result<> Copier::Copy(Chunk& chunk) {
  if (chunk.done) return {};
  const auto& [range, from] = chunk.from;
  // A move ends a mapping's userfaultfd registration, so the clean pages of an unfinished older
  // layer would read as zeros unless they are asked for first.
  if (!older_.contains(from)) older_[from] = TRY(DemandChannel::Open(from));
  if (std::optional<DemandChannel>& older = older_[from]) {
    older->Send(range);
    if (!TRY(older->Receive(After(kAncestorTimeout)))) older.reset();
  }
  if (window_) {
    TRY(pager_->Fill(*window_, aside_, range));
  } else {
    TRY(WriteAllAt(layer_.get(), {aside_.data() + range.start, range.size()}, range.start)
            .In("copy guest memory"));
  }
  chunk.done = true;
  return {};
}

Result<> Copier::Serve() {
  std::vector<pollfd> fds;
  for (const Fd& mapper : mappers_) fds.push_back({mapper.get(), POLLIN, 0});
  fds.push_back({joins_.get(), POLLIN, 0});
  if (poll(fds.data(), fds.size(), 0) <= 0) return {};

  auto polled = fds.begin();
  for (auto mapper = mappers_.begin(); mapper != mappers_.end(); ++polled) {
    const bool stays = polled->revents == 0 || TRY(Answer(*mapper));
    mapper = stays ? std::next(mapper) : mappers_.erase(mapper);
  }
  std::vector<Fd> joined;
  while (polled->revents != 0 && ReceiveFrame(joins_.get(), 0, Clock::now(), &joined)) continue;
  std::ranges::move(joined, std::back_inserter(mappers_));
  return {};
}

Result<bool> Copier::Answer(const Fd& mapper) {
  Range wanted;
  if (recv(mapper.get(), &wanted, sizeof wanted, MSG_DONTWAIT) != sizeof wanted) return false;
  auto chunk = std::ranges::upper_bound(chunks_, wanted.start, {},
                                        [](const Chunk& each) { return each.from.range.end; });
  for (; chunk != chunks_.end() && chunk->from.range.start < wanted.end; ++chunk) TRY(Copy(*chunk));
  (void)send(mapper.get(), &wanted, sizeof wanted, MSG_DONTWAIT | MSG_NOSIGNAL);
  return true;
}

}  // namespace ramet::vmm
