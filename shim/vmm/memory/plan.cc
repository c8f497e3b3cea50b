#include "shim/vmm/memory/plan.h"

#include <algorithm>

#include "shim/store/compaction.h"

namespace ramet::vmm {
namespace {

// A part of one inherited extent that is either all overwritten or all clean.
struct Piece {
  Range range;
  const LayerRef* layer;
  bool copy = false;
  // The source must stop mapping this layer too.
  bool leave = false;
};

std::vector<Piece> Cut(const std::vector<Extent>& extents, const std::vector<Range>& overwritten) {
  std::vector<Piece> pieces;
  auto dirty = overwritten.begin();
  for (const auto& [range, layer] : extents) {
    for (uint64_t at = range.start; at < range.end; at = pieces.back().range.end) {
      while (dirty != overwritten.end() && dirty->end <= at) ++dirty;
      const bool copy = dirty != overwritten.end() && dirty->start <= at;
      uint64_t end = range.end;
      if (dirty != overwritten.end()) end = std::min(end, copy ? dirty->end : dirty->start);
      pieces.push_back({{at, end}, &layer, copy});
    }
  }
  return pieces;
}

void CompactLayers(std::vector<Piece>& pieces, const ForkLimits& limits) {
  std::map<LayerRef, uint64_t> live;
  for (const Piece& piece : pieces) live[*piece.layer] += piece.copy ? 0 : piece.range.size();
  const std::set<LayerRef> shadowed = store::MostlyShadowed(live, limits.waste_bytes);
  const std::set<LayerRef> surplus = store::Surplus(live, limits.layers);
  for (Piece& piece : pieces) {
    piece.leave = shadowed.contains(*piece.layer);
    piece.copy = piece.copy || piece.leave || surplus.contains(*piece.layer);
  }
}

// Copies the smallest clean pieces too, until the snapshot has few enough extents.
void CloseGaps(std::vector<Piece>& pieces, size_t limit) {
  const auto joins_previous = [&](size_t i) {
    return i > 0 && i < pieces.size() && pieces[i - 1].copy && pieces[i].copy &&
           pieces[i - 1].range.end == pieces[i].range.start;
  };
  size_t extents = 0;
  std::vector<size_t> clean;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!joins_previous(i)) ++extents;
    if (!pieces[i].copy) clean.push_back(i);
  }
  std::ranges::stable_sort(clean, {}, [&](size_t i) { return pieces[i].range.size(); });
  for (const size_t i : clean) {
    if (extents <= limit) break;
    pieces[i].copy = true;
    extents -= (joins_previous(i) ? 1 : 0) + (joins_previous(i + 1) ? 1 : 0);
  }
}

// As many of the shortest of the sorted `ranges` as fit in `bytes`.
std::vector<Range> Shortest(const std::vector<Range>& ranges, uint64_t bytes) {
  // By size: first what such ranges come to, and then how much of that is taken.
  std::map<uint64_t, uint64_t> totals;
  for (const Range& range : ranges) totals[range.size()] += range.size();
  for (auto& [size, total] : totals) bytes -= total = std::min(total, bytes / size * size);
  std::vector<Range> taken;
  for (const Range& range : ranges) {
    if (uint64_t& left = totals[range.size()]; left > 0) {
      left -= range.size();
      taken.push_back(range);
    }
  }
  return taken;
}

}  // namespace

CopyPlan PlanCopies(const ExtentMap& inherited, const std::vector<Range>& overwritten,
                    const ForkLimits& limits) {
  const std::vector<Extent> extents = inherited.Extents();
  const std::vector<Range> shortest = Shortest(overwritten, limits.patch_bytes);
  std::vector<Piece> pieces = Cut(extents, Subtract(overwritten, shortest));
  CompactLayers(pieces, limits);
  CloseGaps(pieces, limits.extents);

  std::vector<Piece> runs;
  for (const Piece& piece : pieces) {
    if (!piece.copy) continue;
    if (runs.empty() || runs.back().range.end != piece.range.start) runs.push_back(piece);
    runs.back().range.end = piece.range.end;
    runs.back().leave |= piece.leave;
  }

  CopyPlan plan;
  uint64_t budget = limits.pause_bytes;
  std::ranges::stable_sort(runs, {}, [](const Piece& run) { return run.range.size(); });
  for (const Piece& run : runs) {
    const bool now = !run.leave && run.range.size() <= budget;
    if (now) budget -= run.range.size();
    (now ? plan.now : plan.later).push_back(run.range);
  }
  std::ranges::sort(plan.now, {}, &Range::start);
  std::ranges::sort(plan.later, {}, &Range::start);
  plan.patch = Subtract(Subtract(shortest, plan.now), plan.later);
  return plan;
}

std::vector<Range> PlanOwnLayer(const std::vector<Range>& own, const std::vector<Range>& populated,
                                const ForkLimits& limits) {
  std::vector<Range> holes = Subtract(own, populated);
  std::ranges::stable_sort(holes, std::greater(), &Range::size);
  holes.resize(std::min(holes.size(), limits.holes));
  std::ranges::sort(holes, {}, &Range::start);
  return Subtract(own, holes);
}

std::vector<Range> Subtract(const std::vector<Range>& ranges, const std::vector<Range>& removed) {
  std::vector<Range> rest;
  auto cut = removed.begin();
  for (Range range : ranges) {
    while (cut != removed.end() && cut->start < range.end) {
      if (cut->start > range.start) rest.push_back({range.start, cut->start});
      range.start = std::max(range.start, cut->end);
      if (cut->end > range.end) break;
      ++cut;
    }
    if (range.start < range.end) rest.push_back(range);
  }
  return rest;
}

}  // namespace ramet::vmm
