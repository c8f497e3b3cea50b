#include "shim/vmm/memory/staging.h"

#include <sys/mman.h>

#include <algorithm>

namespace ramet::vmm {
namespace {

using store::kMaxPatchBytes;

void Pack(const Mapping& memory, const std::vector<Range>& ranges, char* to) {
  for (const Range& range : ranges) to = std::copy_n(memory.data() + range.start, range.size(), to);
}

}  // namespace

Result<StagingBuffer> StagingBuffer::Create(uint64_t memory_bytes, const ForkLimits& limits) {
  Fd patch = TRY(MakeMemfd("ramet-patch", kMaxPatchBytes));
  Fd layer = TRY(MakeMemfd("ramet-scattered", memory_bytes));
  Mapping buffer = TRY(Mapping::Reserve(kMaxPatchBytes + limits.pause_bytes));
  TRY(buffer.MakeAccessible({0, buffer.size()}));
  TRY(buffer.Map({0, kMaxPatchBytes}, patch, MAP_SHARED));
  madvise(buffer.data(), buffer.size(), MADV_HUGEPAGE);
  madvise(buffer.data(), buffer.size(), MADV_POPULATE_WRITE);
  return StagingBuffer(std::move(buffer), MakeLayer(std::move(patch)), MakeLayer(std::move(layer)));
}

store::Patch StagingBuffer::Take(const Mapping& memory, const CopyPlan& plan) {
  Pack(memory, plan.patch, buffer_->data());
  Pack(memory, ranges_ = plan.now, buffer_->data() + kMaxPatchBytes);
  return {plan.patch, plan.patch.empty() ? nullptr : patch_};
}

Result<> StagingBuffer::Flush() {
  for (const char* from = buffer_->data() + kMaxPatchBytes; const Range& range : ranges_) {
    TRY(WriteAllAt(layer_->fd.get(), {from, range.size()}, range.start).In("copy guest memory"));
    from += range.size();
  }
  buffer_.reset();
  TRY(Seal(patch_->fd));
  return Seal(layer_->fd);
}

}  // namespace ramet::vmm
