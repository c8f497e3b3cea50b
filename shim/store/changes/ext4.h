// Reads a guest's ext4, which is untrusted, from a disk in layers.
#pragma once

#include <functional>
#include <memory>

#include "proto/agent.pb.h"
#include "shim/store/disk.h"

struct struct_ext2_filsys;

namespace ramet::changes {

using store::Range;
using InodeNumber = uint32_t;

inline constexpr uint64_t kBlockBytes = store::kPageBytes;
inline constexpr InodeNumber kRootInode = 2;

// Every Range here is of blocks. Errors name the file system. For one thread.
class Ext4 {
 public:
  struct Entry {
    std::string name;
    InodeNumber inode = 0;
    bool directory = false;
  };
  // A file's blocks from `logical` on.
  struct Run {
    uint64_t logical = 0;
    Range blocks;
  };
  struct Allocation {
    // In order. What they leave out is zero.
    std::vector<Run> data;
    // Its index and attributes, and blocks that it has yet to write.
    std::vector<Range> other;
  };
  struct Layout {
    uint32_t inode_bytes = 0;
    uint32_t inodes_per_group = 0;
    // By group.
    std::vector<Range> inode_tables;
    // Superblocks, descriptors and bitmaps.
    std::vector<Range> bookkeeping;
  };

  static Result<std::unique_ptr<Ext4>> Open(std::string name, store::DiskState disk);
  ~Ext4();

  const store::DiskState& disk() const { return state_; }
  const Layout& layout() const { return layout_; }
  uint64_t blocks() const;
  InodeNumber inodes() const;
  Error Corrupt(std::string_view how) const;

  // Only of one that is in use.
  Result<agent::Inode> Describe(InodeNumber number);
  // Its mode and how many names it has, or zeros if no user's file has that number.
  Result<std::pair<mode_t, uint32_t>> Peek(InodeNumber number);
  Result<Allocation> AllocationOf(InodeNumber number);

  // Neither has "." or "..". The first is in the disk's order, and the second by name.
  Result<> Scan(InodeNumber directory,
                const std::function<void(std::string_view, InodeNumber, bool directory)>& visit);
  Result<std::vector<Entry>> List(InodeNumber directory);
  Result<InodeNumber> ParentOf(InodeNumber directory);

  Result<std::string> Read(Range blocks) const;
  Result<bool> IsAllocated(uint64_t block);

 private:
  Ext4(std::string name, store::DiskState disk);

  Result<> Check(long code) const;
  Result<> ReadLayout();
  Result<> ReadAttributes(agent::Inode& inode);
  Result<> ReadLink(agent::Inode& inode, std::string_view in_inode, uint64_t size);
  Result<> ReadExtents(InodeNumber number, Allocation& allocation);
  Result<> ReadBlockMap(InodeNumber number, Allocation& allocation);

  const std::string name_;
  const store::DiskState state_;
  store::Disk disk_;
  struct_ext2_filsys* fs_ = nullptr;
  Layout layout_;
  // The one that was last read, and its group.
  std::string bitmap_;
  uint64_t bitmap_group_ = UINT64_MAX;
};

}  // namespace ramet::changes
