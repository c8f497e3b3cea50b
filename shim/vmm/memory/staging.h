// Where a fork copies scattered pages to in its pause: memory that was allocated before it.
#pragma once

#include <vector>

#include "shim/store/patch.h"
#include "shim/vmm/memory/plan.h"

namespace ramet::vmm {

class StagingBuffer {
 public:
  // `scratch` has room for a plan's `now`, and is this buffer's until Flush.
  static Result<StagingBuffer> Create(uint64_t memory_bytes, const Mapping& scratch);

  // Copies the plan's `patch` and `now`, and returns the first.
  store::Patch Take(const Mapping& memory, const CopyPlan& plan);
  // For the plan's `now`. It has those pages only after Flush, since allocating each costs ten
  // times what copying it does.
  const LayerRef& layer() const { return layer_; }
  Result<> Flush();

 private:
  StagingBuffer(Mapping window, const Mapping& scratch, LayerRef patch, LayerRef layer)
      : window_(std::move(window)),
        scratch_(scratch),
        patch_(std::move(patch)),
        layer_(std::move(layer)) {}

  // Of the patch's file.
  std::optional<Mapping> window_;
  const Mapping& scratch_;
  LayerRef patch_;
  LayerRef layer_;
  std::vector<Range> ranges_;
};

}  // namespace ramet::vmm
