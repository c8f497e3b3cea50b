// The space of an ext4 that grows as it is filled: its groups, and which blocks and inodes are
// free.
//
// Nothing in it depends on the time or on chance, so the same calls give the same bytes on any
// node.
#pragma once

#include <memory>

#include "shim/store/image_tree.h"
#include "shim/store/unpack/disk_io.h"

namespace ramet::unpack {

class Volume {
 public:
  // Formats a disk whose size is zero, and leaves it with no root directory. The disk must outlive
  // the result, and is made longer than the file system.
  static Result<Volume> Open(store::Disk& disk, store::TreeSize limit);

  ext2_filsys fs() const { return fs_.get(); }
  store::Disk& disk() const { return *disk_; }

  // Grows until that many blocks are free, and a few more for libext2fs to take by itself.
  Result<> Reserve(uint64_t blocks);
  // Takes a run of at least one block and at most `most`.
  Result<store::Range> TakeBlocks(uint64_t most);
  Result<ext2_ino_t> TakeInode(bool directory);

  // Cuts it to little more than what is in use, writes its tables, and returns its size in bytes.
  Result<uint64_t> Close();

 private:
  Volume(ext2_filsys fs, store::Disk& disk, store::TreeSize limit)
      : fs_(fs, ext2fs_free), disk_(&disk), limit_(limit) {}

  // Moves its end within its last group, or to the end of the next. The caller counts what is free.
  Result<> SetBlocks(uint64_t blocks);
  Result<> AddGroup();
  void CountFreeInLastGroup();

  std::unique_ptr<struct_ext2_filsys, void (*)(ext2_filsys)> fs_;
  store::Disk* disk_;
  store::TreeSize limit_;
  // It never gets shorter than it has been, or than what has been written.
  uint64_t least_blocks_ = 0;
  // Where the searches for free ones go on.
  blk64_t next_block_ = 0;
  ext2_ino_t next_inode_ = EXT2_GOOD_OLD_FIRST_INO;
};

}  // namespace ramet::unpack
