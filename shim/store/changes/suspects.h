// Narrows a comparison of two file systems down, by the blocks in which their disks differ.
#pragma once

#include <unordered_set>

#include "shim/store/changes/ext4.h"

namespace ramet::changes {

// Those of the blocks that the two disks don't take from one layer, and that aren't holes in both.
std::vector<Range> Unshared(const Ext4& first, const Ext4& second, Range blocks);

// Where a path leads to the same inode number on both sides, and that is no suspect, the file or
// the whole tree there is the same.
class Suspects {
 public:
  static Result<Suspects> Find(Ext4& before, Ext4& after);

  bool Has(InodeNumber inode) const { return all_ || inodes_.contains(inode); }

 private:
  // The two have different layouts.
  bool all_ = false;
  std::unordered_set<InodeNumber> inodes_;
};

}  // namespace ramet::changes
