// Holds back each access to a missing page of an unfinished layer until its copier has written it.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "shim/store/patch.h"
#include "shim/vmm/memory/demand.h"

namespace ramet::vmm {

// Told, on the pager's thread, that memory can never be completed. The accesses stay held back;
// it must end the process, because closing the userfaultfd would let them read zeros.
using FatalHandler = std::function<void(const Error&)>;

// Thread-safe.
class Pager {
 public:
  // Fails, with the reason, if this node can't copy in the background safely.
  static Result<Fd> OpenUserfaultfd();

  static Result<std::unique_ptr<Pager>> Start(Fd userfaultfd, const Mapping& memory,
                                              FatalHandler fatal);
  ~Pager();

  // `ranges` have just been mapped from `channel`'s layer, and nothing has touched them.
  Result<> Guard(DemandChannel channel, const std::vector<Range>& ranges);

  // Whether every layer that it has guarded is complete.
  bool IsIdle();

  // As store::Apply, but with no fault, and no copy of the page that each replaces. `map` says
  // where mappings end. Nothing may have touched the memory yet.
  Result<> Apply(const store::Patch& patch, const ExtentMap& map);

  // A window through which Fill writes to the empty `layer`. It must be gone before the seal.
  Result<Mapping> OpenForFilling(const Fd& layer) const;
  // Copies `range` so that each page appears whole or not at all. A plain write can't promise that:
  // when its source isn't mapped it shows a page of zeros, and only then tries again.
  Result<> Fill(const Mapping& window, const Mapping& from, Range range) const;

 private:
  Result<> Register(const char* start, uint64_t size) const;
  Result<> Copy(char* to, const char* from, uint64_t size) const;
  Pager(Fd userfaultfd, Fd wake_up, const Mapping& memory, FatalHandler fatal);

  Result<> Loop(const std::stop_token& stop);
  void ForwardFaults();
  void Wake(Range range) const;

  const Fd userfaultfd_;
  const Fd wake_up_;
  const Mapping& memory_;
  std::mutex mutex_;  // Guards the next two. Only the thread removes channels.
  ExtentMap unfinished_;
  std::list<DemandChannel> channels_;
  std::jthread thread_;
};

}  // namespace ramet::vmm
