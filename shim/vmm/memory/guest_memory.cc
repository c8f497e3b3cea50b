#include "shim/vmm/memory/guest_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "shim/store/compaction.h"
#include "shim/vmm/memory/scan.h"

namespace ramet::vmm {

Result<MemoryHost> MemoryHost::Open() {
  MemoryHost host;
  host.pagemap = TRY(ramet::Open("/proc/self/pagemap", O_RDONLY));
  if (Result<Fd> userfaultfd = Pager::OpenUserfaultfd()) host.userfaultfd = *std::move(userfaultfd);
  return host;
}

GuestMemory::GuestMemory(Fd pagemap, Mapping mapping, Mapping scratch, FatalHandler fatal,
                         ForkLimits limits)
    : pagemap_(std::move(pagemap)),
      mapping_(std::move(mapping)),
      scratch_(std::move(scratch)),
      fatal_(std::move(fatal)),
      limits_(limits) {}

Result<std::unique_ptr<GuestMemory>> GuestMemory::Create(MemoryHost host, uint64_t size,
                                                         ExtentMap inherited, FatalHandler fatal,
                                                         ForkLimits limits) {
  Mapping mapping = TRY(Mapping::Reserve(limits.most_bytes));
  Mapping scratch = TRY(Mapping::Reserve(limits.pause_bytes));
  std::unique_ptr<GuestMemory> memory(new GuestMemory(
      std::move(host.pagemap), std::move(mapping), std::move(scratch), std::move(fatal), limits));
  memory->size_ = size;
  memory->huge_ = inherited.Extents().empty();
  if (host.userfaultfd) {
    memory->pager_ =
        TRY(Pager::Start(std::move(host.userfaultfd), memory->mapping_, memory->fatal_));
  }
  std::map<LayerRef, std::vector<Range>> by_layer;
  for (const auto& [range, layer] : inherited.Extents()) by_layer[layer].push_back(range);
  for (const auto& [layer, ranges] : by_layer) TRY(memory->MapInherited(layer, ranges));
  memory->own_ = TRY(MakeMemfd("ramet-own", limits.most_bytes));
  TRY(memory->MapOwn(memory->mapping_, memory->OwnRanges()));
  return memory;
}

Result<> GuestMemory::Grow(uint64_t size, const std::function<Result<>(std::span<char>)>& accept) {
  const std::scoped_lock lock(mutex_);
  if (size > mapping_.size()) return Fail("a VM can't have ", size, " bytes of memory");
  TRY(MapOwn(mapping_, {{size_, size}}));
  TRY(accept({mapping_.data() + size_, size - size_}));
  size_ = size;
  return {};
}

Result<> GuestMemory::MapOwn(const Mapping& where, const std::vector<Range>& ranges) const {
  for (const Range& range : ranges) {
    TRY(where.Map(range, own_, MAP_SHARED));
    if (huge_) madvise(where.data() + range.start, range.size(), MADV_HUGEPAGE);
  }
  return {};
}

// Takes effect where the node's shmem_enabled is "advise".
void GuestMemory::AdviseHugePages() {
  if (huge_.exchange(true)) return;
  for (const Range& range : OwnRanges()) {
    madvise(mapping_.data() + range.start, range.size(), MADV_HUGEPAGE);
  }
}

void GuestMemory::AdviseHugePagesIfBusy() {
  if (huge_) return;
  const std::scoped_lock lock(mutex_);
  if (store::UsageOf(own_).bytes > limits_.small_page_bytes) AdviseHugePages();
}

Result<> GuestMemory::MapInherited(const LayerRef& layer, const std::vector<Range>& ranges) {
  std::optional<DemandChannel> channel = TRY(DemandChannel::Open(layer));
  // KVM's asynchronous page faults go on while the vCPUs are stopped, and one that met an
  // unfinished layer unguarded would fill a hole with zeros.
  for (const Range& range : ranges) {
    TRY(mapping_.Map(range, layer->fd, MAP_PRIVATE, /*accessible=*/!channel));
    inherited_.Assign(range, layer);
  }
  if (!channel) return {};
  if (!pager_) return Fail("a layer is unfinished, and there is no userfaultfd to wait with");
  TRY(pager_->Guard(std::move(*channel), ranges));
  for (const Range& range : ranges) TRY(mapping_.MakeAccessible(range));
  return {};
}

Result<> GuestMemory::Apply(const store::Patch& patch) {
  if (patch.ranges.empty()) return {};
  const std::scoped_lock lock(mutex_);
  return pager_ ? pager_->Apply(patch, inherited_) : store::Apply(patch, bytes());
}

Result<std::vector<Range>> GuestMemory::ScanInherited(Range within) const {
  std::unique_lock lock(mutex_);
  const std::vector<Range> inherited = Subtract({within}, OwnRanges());
  lock.unlock();
  return ScanOverwritten(pagemap_, mapping_, inherited);
}

bool GuestMemory::IsComplete() const { return !pager_ || pager_->IsIdle(); }

Result<std::vector<Range>> GuestMemory::FindDense(std::optional<Range> last) const {
  const auto find = [&](Range within) -> Result<std::vector<Range>> {
    const std::vector<Range> overwritten = TRY(ScanInherited(within));
    const std::scoped_lock lock(mutex_);
    return PlanCollapse(overwritten, collapsed_, size_, limits_.collapses, last.has_value());
  };
  if (last) {
    const uint64_t reach = (limits_.collapses + 2) * kHugePageBytes;
    std::vector<Range> near = TRY(find(
        {last->start - std::min(last->start, reach), std::min(size_.load(), last->end + reach)}));
    if (!near.empty()) return near;
  }
  return find({0, size_});
}

std::vector<Range> GuestMemory::FindRemnants() const {
  const std::scoped_lock lock(mutex_);
  if (collapsed_.empty()) return {};
  const auto shadowed = store::MostlyShadowed(inherited_.BytesByLayer(), limits_.waste_bytes);
  std::vector<Range> live;
  for (const auto& [range, layer] : inherited_.Extents()) {
    if (shadowed.contains(layer)) live.push_back(range);
  }
  return PlanCollapse(live, {}, size_, limits_.collapses);
}

bool GuestMemory::Collapse(Range huge_page) {
  const std::scoped_lock lock(mutex_);
  std::vector<Range> ranges;
  for (const auto& [range, layer] : inherited_.Slice(huge_page)) {
    if (layer && layer->copier && !IsSealed(layer->fd)) return false;
    if (layer) store::Append(ranges, range);
  }
  const bool joins_run =
      collapsed_.contains(huge_page.start - kHugePageBytes) || collapsed_.contains(huge_page.end);
  if (ranges.empty() || (!joins_run && OwnRanges().size() >= limits_.extents / 4)) return false;

  AdviseHugePages();
  const Result<Mapping> window = Mapping::Reserve(huge_page.end);
  if (!window || !MapOwn(*window, {huge_page})) return false;
  for (const Range& range : ranges) {
    // One call costs less than a fault for each, where the pages turn out to be small.
    madvise(window->data() + range.start, range.size(), MADV_POPULATE_WRITE);
    std::copy_n(mapping_.data() + range.start, range.size(), window->data() + range.start);
  }
  if (const Result<> mapped = MapOwn(mapping_, ranges); !mapped) fatal_(mapped.error());
  inherited_.Assign(huge_page, nullptr);
  collapsed_.insert(huge_page.start);
  return true;
}

Result<GuestMemory::Supplies> GuestMemory::PrepareFork() const {
  Supplies supplies{TRY(StagingBuffer::Create(size_, scratch_))};
  supplies.own = TRY(MakeMemfd("ramet-own", mapping_.size()));
  supplies.later = TRY(MakeMemfd("ramet-runs", size_));
  supplies.later_writer = TRY(Duplicate(supplies.later.get()));
  supplies.joins = TRY(SocketPair(SOCK_SEQPACKET));
  supplies.aside = std::make_unique<Mapping>(TRY(Mapping::Reserve(size_)));
  return supplies;
}

Result<MemoryFork> GuestMemory::Fork(Supplies& supplies) {
  const std::scoped_lock lock(mutex_);
  const std::vector<Range> own = OwnRanges();
  const std::vector<Range> retired = PlanOwnLayer(own, TRY(ScanPopulated(own_, own)), limits_);
  const auto overwritten = TRY(ScanOverwritten(pagemap_, mapping_, InheritedRanges()));
  ForkLimits limits = limits_;
  limits.extents -= std::min(retired.size(), limits.extents / 2);
  const CopyPlan plan = PlanCopies(inherited_, overwritten, limits);

  store::Patch patch = supplies.staging.Take(mapping_, plan);

  // From here on, a failure leaves the memory torn.
  const auto torn = [&](const Error& error) {
    fatal_(error);
    return error;
  };
  if (auto result = RetireOwn(retired, std::move(supplies.own), *supplies.aside); !result) {
    return torn(result.error());
  }
  Result<std::unique_ptr<Copier>> copier = MoveAside(plan.later, supplies);
  if (!copier) return torn(copier.error());

  MemoryFork fork{inherited_, std::move(patch), TotalSize(plan.patch) + TotalSize(plan.now)};
  (pager_ ? fork.bytes_copied_later : fork.bytes_copied_in_pause) += store::TotalSize(plan.later);
  for (const Range& range : plan.now) fork.map.Assign(range, supplies.staging.layer());

  LayerRef written = retired.empty() ? nullptr : inherited_.Slice(retired.front()).front().layer;
  after_pause_ = std::packaged_task<void()>(
      [this, copier = *std::move(copier), aside = std::move(supplies.aside), written]() mutable {
        if (const Result<> copied = copier ? copier->Run() : Result<>(); !copied) {
          fatal_(copied.error());
        }
        copier.reset();
        aside.reset();
        // Its contents are final already; the seal only has the kernel hold everyone to that.
        if (const LayerRef layer = std::move(written)) (void)Seal(layer->fd);
      });
  return fork;
}

Result<> GuestMemory::RetireOwn(const std::vector<Range>& ranges, Fd next, const Mapping& aside) {
  collapsed_.clear();
  if (ranges.empty()) return {};
  // Unmapping visits every page, so it waits until after the pause.
  for (const Range& range : ranges) TRY(mapping_.MoveTo(range, aside));
  TRY(MapInherited(MakeLayer(std::exchange(own_, std::move(next))), ranges));
  return MapOwn(mapping_, OwnRanges());
}

Result<std::unique_ptr<Copier>> GuestMemory::MoveAside(const std::vector<Range>& ranges,
                                                       Supplies& supplies) {
  if (ranges.empty()) return std::unique_ptr<Copier>();
  std::vector<Extent> moved;
  for (const Range& range : ranges) {
    for (const Extent& extent : inherited_.Slice(range)) {
      TRY(mapping_.MoveTo(extent.range, *supplies.aside));
      moved.push_back(extent);
    }
  }
  auto copier =
      std::make_unique<Copier>(std::move(supplies.later_writer), std::move(supplies.joins.first),
                               *supplies.aside, moved, pager_.get());
  if (!pager_) {
    TRY(copier->Run());
    copier.reset();
  }
  TRY(MapInherited(MakeLayer(std::move(supplies.later), std::move(supplies.joins.second)), ranges));
  return copier;
}

void GuestMemory::Resume() {
  const std::scoped_lock lock(mutex_);
  finishing_.remove_if([](const std::future<void>& work) {
    return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  if (after_pause_.valid()) {
    finishing_.push_back(std::async(std::launch::async, std::move(after_pause_)));
  }
}

void GuestMemory::AwaitCopies() {
  const std::scoped_lock lock(mutex_);
  finishing_.clear();
}

void GuestMemory::Discard(Range range) {
  if ((range.start | range.end) % kPageBytes != 0 || range.end > size_) return;
  const std::scoped_lock lock(mutex_);
  // Where a layer stayed mapped, it would be in every later snapshot, and would never be freed.
  if ((range.start | range.end) % kHugePageBytes == 0 &&
      inherited_.Holes(range) != std::vector{range} && OwnRanges().size() < limits_.extents / 4) {
    if (const Result<> mapped = MapOwn(mapping_, {range}); !mapped) fatal_(mapped.error());
    inherited_.Assign(range, nullptr);
  }
  for (const auto& [part, layer] : inherited_.Slice(range)) {
    madvise(mapping_.data() + part.start, part.size(), layer ? MADV_DONTNEED : MADV_REMOVE);
  }
}

Result<MemoryUsage> GuestMemory::Usage() const {
  std::unique_lock lock(mutex_);
  MemoryUsage usage{store::UsageOf(own_).bytes};
  for (const auto& [layer, live] : inherited_.BytesByLayer()) {
    usage.layers.push_back(store::UsageOf(layer->fd));
  }
  lock.unlock();
  usage.private_bytes += store::TotalSize(TRY(ScanInherited({0, size_})));
  return usage;
}

}  // namespace ramet::vmm
