#include "shim/vmm/memory/guest_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "shim/vmm/memory/scan.h"

namespace ramet::vmm {
namespace {

LayerRef MakeLayer(Fd fd, Fd copier = {}) {
  return std::make_shared<const Layer>(Layer{std::move(fd), std::move(copier)});
}

}  // namespace

Result<MemoryHost> MemoryHost::Open() {
  MemoryHost host;
  host.pagemap = TRY(ramet::Open("/proc/self/pagemap", O_RDONLY));
  if (Result<Fd> userfaultfd = Pager::OpenUserfaultfd()) host.userfaultfd = *std::move(userfaultfd);
  return host;
}

GuestMemory::GuestMemory(Fd pagemap, Mapping mapping, FatalHandler fatal, ForkLimits limits)
    : pagemap_(std::move(pagemap)),
      mapping_(std::move(mapping)),
      fatal_(std::move(fatal)),
      limits_(limits) {}

Result<std::unique_ptr<GuestMemory>> GuestMemory::Create(MemoryHost host, uint64_t size,
                                                         ExtentMap inherited, FatalHandler fatal,
                                                         ForkLimits limits) {
  Mapping mapping = TRY(Mapping::Reserve(size));
  std::unique_ptr<GuestMemory> memory(
      new GuestMemory(std::move(host.pagemap), std::move(mapping), std::move(fatal), limits));
  if (host.userfaultfd) {
    memory->pager_ =
        TRY(Pager::Start(std::move(host.userfaultfd), memory->mapping_, memory->fatal_));
  }
  std::map<LayerRef, std::vector<Range>> by_layer;
  for (const auto& [range, layer] : inherited.Extents()) by_layer[layer].push_back(range);
  for (const auto& [layer, ranges] : by_layer) TRY(memory->MapInherited(layer, ranges));
  memory->own_ = TRY(MakeMemfd("ramet-own", size));
  TRY(memory->MapOwn());
  return memory;
}

Result<> GuestMemory::MapOwn() const {
  for (const Range& range : OwnRanges()) {
    TRY(mapping_.Map(range, own_, MAP_SHARED));
    // Takes effect where the node's shmem_enabled is "advise".
    madvise(mapping_.data() + range.start, range.size(), MADV_HUGEPAGE);
  }
  return {};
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

std::vector<Range> GuestMemory::Prefault(std::vector<Range> busy) const {
  std::erase_if(busy, [&](const Range& range) {
    return range.start >= range.end || range.end > mapping_.size();
  });
  busy = Shortest(std::move(busy), limits_.busy_bytes);
  const auto populate = [this](std::span<const Range> ranges) {
    for (const Range& range : ranges) {
      madvise(mapping_.data() + range.start, range.size(), MADV_POPULATE_WRITE);
    }
  };
  const size_t half = busy.size() / 2;
  std::jthread helper(populate, std::span(busy).first(half));
  populate(std::span(busy).subspan(half));
  helper.join();
  return busy;
}

Result<GuestMemory::Supplies> GuestMemory::PrepareFork() const {
  Supplies supplies;
  supplies.own = TRY(MakeMemfd("ramet-own", mapping_.size()));
  supplies.now = TRY(MakeMemfd("ramet-scattered", mapping_.size()));
  supplies.later = TRY(MakeMemfd("ramet-runs", mapping_.size()));
  supplies.later_writer = TRY(Duplicate(supplies.later.get()));
  supplies.joins = TRY(SocketPair(SOCK_SEQPACKET));
  supplies.aside = std::make_unique<Mapping>(TRY(Mapping::Reserve(mapping_.size())));
  return supplies;
}

Result<MemoryFork> GuestMemory::Fork(Supplies supplies) {
  const std::scoped_lock lock(mutex_);
  const std::vector<Range> own = OwnRanges();
  const std::vector<Range> retired = PlanOwnLayer(own, TRY(ScanPopulated(own_, own)), limits_);
  const auto overwritten = TRY(ScanOverwritten(pagemap_, mapping_, InheritedRanges()));
  const CopyPlan plan = PlanCopies(inherited_, overwritten, limits_);

  const LayerRef scattered = MakeLayer(std::move(supplies.now));
  for (const Range& range : plan.now) {
    TRY(WriteAllAt(scattered->fd.get(), {mapping_.data() + range.start, range.size()}, range.start)
            .In("copy guest memory"));
  }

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

  MemoryFork fork{inherited_, plan.busy, store::TotalSize(plan.now)};
  (pager_ ? fork.bytes_copied_later : fork.bytes_copied_in_pause) += store::TotalSize(plan.later);
  for (const Range& range : plan.now) fork.map.Assign(range, scattered);

  std::vector<LayerRef> written = {scattered};
  if (!retired.empty()) written.push_back(inherited_.Slice(retired.front()).front().layer);
  after_pause_ = std::packaged_task<void()>(
      [this, copier = *std::move(copier), aside = std::move(supplies.aside), written]() mutable {
        if (const Result<> copied = copier ? copier->Run() : Result<>(); !copied) {
          fatal_(copied.error());
        }
        copier.reset();
        aside.reset();
        // Their contents are final already; the seal only has the kernel hold everyone to that.
        for (const LayerRef& layer : written) (void)Seal(layer->fd);
        written.clear();
      });
  return fork;
}

Result<> GuestMemory::RetireOwn(const std::vector<Range>& ranges, Fd next, const Mapping& aside) {
  if (ranges.empty()) return {};
  // Unmapping visits every page, so it waits until after the pause.
  for (const Range& range : ranges) TRY(mapping_.MoveTo(range, aside));
  TRY(MapInherited(MakeLayer(std::exchange(own_, std::move(next))), ranges));
  return MapOwn();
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
  if ((range.start | range.end) % kPageBytes != 0 || range.end > mapping_.size()) return;
  const std::scoped_lock lock(mutex_);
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
  const std::vector<Range> inherited = InheritedRanges();
  // A fork must not wait for the scan in its pause.
  lock.unlock();
  usage.private_bytes += store::TotalSize(TRY(ScanOverwritten(pagemap_, mapping_, inherited)));
  return usage;
}

}  // namespace ramet::vmm
