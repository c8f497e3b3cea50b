#include "shim/vmm/memory/staging.h"

#include <sys/mman.h>

#include <algorithm>

namespace ramet::vmm {
namespace {

using store::kMaxPatchBytes;

void Pack(const Mapping& memory, const std::vector<Range>& ranges, char* to) {
  for (const Range& range : ranges) to = std::copy_n(memory.data() + range.start, range.size(), to);
}

void Populate(const Mapping& buffer) {
  madvise(buffer.data(), buffer.size(), MADV_HUGEPAGE);
  madvise(buffer.data(), buffer.size(), MADV_POPULATE_WRITE);
}

}  // namespace

Result<StagingBuffer> StagingBuffer::Create(uint64_t memory_bytes, const Mapping& scratch) {
  Fd patch = TRY(MakeMemfd("ramet-patch", kMaxPatchBytes));
  Fd layer = TRY(MakeMemfd("ramet-scattered", memory_bytes));
  Mapping window = TRY(Mapping::Reserve(kMaxPatchBytes));
  TRY(window.Map({0, window.size()}, patch, MAP_SHARED));
  TRY(scratch.MakeAccessible({0, scratch.size()}));
  Populate(window);
  Populate(scratch);
  return StagingBuffer(std::move(window), scratch, MakeLayer(std::move(patch)),
                       MakeLayer(std::move(layer)));
}

store::Patch StagingBuffer::Take(const Mapping& memory, const CopyPlan& plan) {
  Pack(memory, plan.patch, window_->data());
  Pack(memory, ranges_ = plan.now, scratch_.data());
  return {plan.patch, plan.patch.empty() ? nullptr : patch_};
}

Result<> StagingBuffer::Flush() {
  for (const char* from = scratch_.data(); const Range& range : ranges_) {
    TRY(WriteAllAt(layer_->fd.get(), {from, range.size()}, range.start).In("copy guest memory"));
    from += range.size();
  }
  // The kernel may take it back, and otherwise needn't clear it for the next fork.
  madvise(scratch_.data(), scratch_.size(), MADV_FREE);
  window_.reset();
  TRY(Seal(patch_->fd));
  return Seal(layer_->fd);
}

}  // namespace ramet::vmm
