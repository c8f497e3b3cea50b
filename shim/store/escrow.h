// Keeps a VM's disks whole when its VMM dies, however that happens.
//
// Layers have no names, and the map of a disk is in its VMM's memory. So each time that the disks
// get new tops, the VMM posts their maps and descriptors to a socket, the box, which other
// processes hold too and nobody reads. With them goes a Ledger of what has been written since.
#pragma once

#include <deque>

#include "proto/snapshot.pb.h"
#include "shim/store/disk.h"

namespace ramet::store {

// The VMM's side. For one thread at a time.
class Escrow {
 public:
  static Result<Escrow> Create();

  const Fd& box() const { return box_; }
  // The disks have empty tops, and nothing may write to them meanwhile. After an error the box is
  // empty, since what it had would be out of date.
  Result<> Deposit(std::deque<Disk>& disks) const;
  // Lets go of all but the latest deposit, which can take a while.
  void Prune() const;

 private:
  Result<> Post(std::deque<Disk>& disks) const;

  Fd slot_;
  Fd box_;
};

struct Salvage {
  // Only disks and their layers.
  snapshot::Snapshot state;
  std::vector<Fd> fds;
};

// The disks as a VMM that has exited left them. They stay in the box, which is untrusted.
Result<Salvage> ReadEscrow(const Fd& box);

}  // namespace ramet::store
