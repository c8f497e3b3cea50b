// Whether the node has room for more.
//
// Room is the memory that the kernel could hand out now, less --reserved-memory and less the
// reservations; and likewise the disk that is free above its floor. Shared layers are thus counted
// once, and other pods are counted too. Each guest has a reservation of a part of its size, for
// what it has yet to write.
#pragma once

#include <functional>
#include <mutex>

#include "shim/husk/base/broadcaster.h"
#include "shim/husk/base/options.h"
#include "shim/husk/host/host.h"

namespace ramet::husk {

// Thread-safe.
class Capacity {
 public:
  // Keeps a share reserved for as long as it lives.
  using Reservation = std::shared_ptr<void>;

  // In bytes. What is left of a node can be negative.
  struct Share {
    int64_t memory = 0;
    int64_t disk = 0;
  };

  // What the node keeps only in case it is wanted again.
  struct Cache {
    // Of memory.
    std::function<uint64_t()> unused_bytes;
    // Drops one unused thing, or returns false.
    std::function<bool()> evict;
  };

  Capacity(const Options& options, const Host& host, Broadcaster& broadcaster)
      : options_(options), host_(host), broadcaster_(broadcaster) {}

  // From now on it evicts from `cache` when memory or disk is short, and tells the watchers.
  void Watch(Cache cache);

  // What a guest of that shape reserves.
  Share ShareOf(const Shape& shape) const;
  // These four fail with NO_CAPACITY. The last looks only at memory, ignores reservations, and
  // makes none.
  Result<Reservation> Reserve(Share share);
  Result<Reservation> Reserve(uint64_t memory_bytes);
  Result<Reservation> ReserveForBoot(const Shape& shape);
  Result<> CheckFree(Share share);
  // Reserves whether or not there is room, for a guest that runs already.
  Reservation Grant(Share share);

  // Says why the node takes no guests. While that isn't empty, Reserve fails with it.
  // If it should be over in seconds, Reserve first waits for the next.
  void SetProblem(std::string problem, bool is_brief = false);
  // It is announced with the next change of the problem.
  void SetProcessor(Processor processor);
  NodeCapacity room();
  // Whether guests may soon be stalled, or are already.
  bool IsShort();
  // Of memory and disk together.
  int64_t reserved_bytes();

 private:
  // Above the floors.
  Share Free() const;
  // These two need `mutex_`. The second returns what is free and not reserved.
  Reservation MakeReservation(Share share);
  Share Publish();

  bool Evict();
  void Refresh();

  const Options& options_;
  const Host host_;
  Broadcaster& broadcaster_;
  Cache cache_;
  std::mutex mutex_;  // Guards the next four.
  Share reserved_;
  uint64_t evictable_ = 0;
  NodeCapacity room_;
  bool problem_is_brief_ = false;
  CondVar problem_changed_;
  Thread watcher_;
};

}  // namespace ramet::husk
