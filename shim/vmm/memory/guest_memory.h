// A VM's RAM, and its copy-on-write fork.
//
// RAM is one range of host addresses with two kinds of extent. Inherited ones are private mappings
// of layers that other VMs map too. All the rest is a shared mapping of the VM's own memfd, which
// a fork turns into a layer without copying it.
#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "shim/vmm/memory/collapse.h"
#include "shim/vmm/memory/copier.h"
#include "shim/vmm/memory/pager.h"
#include "shim/vmm/memory/plan.h"
#include "shim/vmm/memory/staging.h"

namespace ramet::vmm {

// What guest memory needs from the host's file system, opened ahead.
struct MemoryHost {
  static Result<MemoryHost> Open();

  Fd pagemap;
  // Without it, forks copy everything in the pause.
  Fd userfaultfd;
};

struct MemoryFork {
  ExtentMap map;
  store::Patch patch;
  uint64_t bytes_copied_in_pause = 0;
  uint64_t bytes_copied_later = 0;
};

struct MemoryUsage {
  uint64_t private_bytes = 0;
  std::vector<store::FileUsage> layers;
};

// Thread-safe.
class GuestMemory {
 public:
  // The descriptors and address space that one fork needs, made before the pause.
  struct Supplies {
    StagingBuffer staging;
    Fd own;
    Fd later;
    Fd later_writer;
    std::pair<Fd, Fd> joins;
    std::unique_ptr<Mapping> aside;
  };

  // `size` is a multiple of kHugePageBytes. Fails with kLayerLost if `inherited` can't be
  // completed.
  static Result<std::unique_ptr<GuestMemory>> Create(MemoryHost host, uint64_t size,
                                                     ExtentMap inherited, FatalHandler fatal,
                                                     ForkLimits limits = {});

  std::span<char> bytes() const { return {mapping_.data(), size_.load()}; }
  bool copies_in_background() const { return pager_ != nullptr; }

  // `accept` is given what is added, and if it fails nothing is. Not during a fork.
  Result<> Grow(uint64_t size, const std::function<Result<>(std::span<char>)>& accept);

  // Before anything touches the memory.
  Result<> Apply(const store::Patch& patch);

  // Has new memory come in huge pages from now on, if the VM has begun to use some.
  void AdviseHugePagesIfBusy();
  // Whether no layer is still being filled.
  bool IsComplete() const;
  // The huge pages that are worth collapsing now. It looks first around `last`, where a writer was.
  Result<std::vector<Range>> FindDense(std::optional<Range> last = {}) const;
  // The same before a fork, which would otherwise compact them a small page at a time.
  std::vector<Range> FindRemnants() const;
  // Copies what is inherited of a huge page to the VM's own memfd, unless that would mean waiting
  // for an ancestor or would leave too many extents. Returns whether it did. Nothing may touch the
  // memory meanwhile.
  bool Collapse(Range huge_page);

  Result<Supplies> PrepareFork() const;
  // Nothing may touch the memory meanwhile, and Resume must follow. An error leaves it unchanged.
  // The fork's map may be read once `supplies.staging` has been flushed.
  Result<MemoryFork> Fork(Supplies& supplies);
  // Starts the work that the last Fork left for after the pause.
  void Resume();
  // Returns when no other VM depends on this process any more.
  void AwaitCopies();

  // Gives pages that the guest has freed back to the node. Their contents become arbitrary.
  void Discard(Range range);
  Result<MemoryUsage> Usage() const;

 private:
  GuestMemory(Fd pagemap, Mapping mapping, Mapping scratch, FatalHandler fatal, ForkLimits limits);

  std::vector<Range> OwnRanges() const { return inherited_.Holes({0, size_}); }
  std::vector<Range> InheritedRanges() const { return Subtract({{0, size_}}, OwnRanges()); }
  // For one who doesn't hold the mutex. It isn't held during the scan, so no fork waits for that.
  Result<std::vector<Range>> ScanInherited(Range within) const;
  void AdviseHugePages();
  Result<> MapOwn(const Mapping& where, const std::vector<Range>& ranges) const;
  Result<> MapInherited(const LayerRef& layer, const std::vector<Range>& ranges);
  Result<> RetireOwn(const std::vector<Range>& ranges, Fd next, const Mapping& aside);
  Result<std::unique_ptr<Copier>> MoveAside(const std::vector<Range>& ranges, Supplies& supplies);

  const Fd pagemap_;
  // It and the own memfd have room for all that the VM can grow to.
  const Mapping mapping_;
  std::atomic<uint64_t> size_ = 0;
  const Mapping scratch_;
  const FatalHandler fatal_;
  const ForkLimits limits_;
  std::unique_ptr<Pager> pager_;
  std::atomic<bool> huge_ = false;

  mutable std::mutex mutex_;  // Guards the rest.
  Fd own_;
  ExtentMap inherited_;
  // Since the last fork.
  HugePages collapsed_;
  std::packaged_task<void()> after_pause_;
  std::list<std::future<void>> finishing_;
};

}  // namespace ramet::vmm
