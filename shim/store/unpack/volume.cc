#include "shim/store/unpack/volume.h"

#include <cstring>

namespace ramet::unpack {
namespace {

using store::kExt4GroupBlocks;
using store::kExt4InodesPerGroup;

constexpr uint64_t kSpareBlocks = 512;
constexpr int kOpenFlags = EXT2_FLAG_RW | EXT2_FLAG_64BITS;
// Zero would mean the present.
constexpr time_t kFixedTime = 1;
constexpr std::string_view kUuid = "ramet image disk";

// The features are those of store::MakeEmptyExt4, for the same reasons.
Result<ext2_filsys> Format(store::Disk& disk) {
  ext2_super_block wanted{};
  wanted.s_rev_level = EXT2_DYNAMIC_REV;
  wanted.s_log_block_size = 2;
  wanted.s_blocks_count = kExt4GroupBlocks;
  wanted.s_inodes_count = kExt4InodesPerGroup;
  wanted.s_inode_size = store::kExt4InodeBytes;
  wanted.s_min_extra_isize = wanted.s_want_extra_isize =
      sizeof(ext2_inode_large) - EXT2_GOOD_OLD_INODE_SIZE;
  wanted.s_feature_compat = EXT2_FEATURE_COMPAT_DIR_INDEX | EXT2_FEATURE_COMPAT_EXT_ATTR;
  wanted.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG | EXT2_FEATURE_INCOMPAT_META_BG;
  wanted.s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER |
                               EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                               EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                               EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_GDT_CSUM;
  ext2_filsys fs = nullptr;
  TRY(Ext2(ext2fs_initialize("image", kOpenFlags, &wanted, ManagerFor(disk), &fs), "format"));
  std::unique_ptr<struct_ext2_filsys, void (*)(ext2_filsys)> owned(fs, ext2fs_free);
  TRY(Ext2(ext2fs_allocate_tables(fs), "place the tables"));
  ext2_super_block& super = *fs->super;
  super.s_log_groups_per_flex = 4;
  super.s_mkfs_time = super.s_lastcheck = kFixedTime;
  super.s_max_mnt_count = -1;
  super.s_def_hash_version = EXT2_HASH_HALF_MD4;
  std::memcpy(super.s_uuid, kUuid.data(), sizeof super.s_uuid);
  ext2fs_bg_flags_set(fs, 0, EXT2_BG_INODE_ZEROED);
  for (ext2_ino_t inode = 1; inode < EXT2_GOOD_OLD_FIRST_INO; ++inode) {
    ext2fs_inode_alloc_stats2(fs, inode, +1, inode == EXT2_ROOT_INO ? 1 : 0);
  }
  return owned.release();
}

}  // namespace

Result<Volume> Volume::Open(store::Disk& disk, store::TreeSize limit) {
  const uint64_t blocks = disk.bytes() / store::kPageBytes;
  disk.Grow(uint64_t{1} << 40);
  ext2_filsys fs = nullptr;
  if (blocks == 0) {
    fs = TRY(Format(disk));
  } else {
    TRY(Ext2(ext2fs_open2("image", nullptr, kOpenFlags, 0, 0, ManagerFor(disk), &fs), "open"));
  }
  Volume volume(fs, disk, limit);
  volume.least_blocks_ = blocks;
  fs->now = kFixedTime;
  // New groups need their copies of the superblock.
  fs->flags &= ~EXT2_FLAG_MASTER_SB_ONLY;
  TRY(Ext2(ext2fs_read_bitmaps(fs), "read the bitmaps"));
  TRY(volume.SetBlocks(fs->group_desc_count * kExt4GroupBlocks));
  volume.CountFreeInLastGroup();
  return volume;
}

Result<> Volume::SetBlocks(uint64_t blocks) {
  const uint64_t before = ext2fs_blocks_count(fs()->super);
  const uint64_t groups = (blocks + kExt4GroupBlocks - 1) / kExt4GroupBlocks;
  TRY(Ext2(ext2fs_resize_block_bitmap2(blocks - 1, groups * kExt4GroupBlocks - 1, fs()->block_map),
           "resize a bitmap"));
  ext2fs_blocks_count_set(fs()->super, blocks);
  // On disk the bits past the end are set.
  if (blocks > before) ext2fs_unmark_block_bitmap_range2(fs()->block_map, before, blocks - before);
  return {};
}

void Volume::CountFreeInLastGroup() {
  const dgrp_t group = fs()->group_desc_count - 1;
  uint32_t free = 0;
  for (blk64_t block = group * kExt4GroupBlocks; block < ext2fs_blocks_count(fs()->super);
       ++block) {
    if (ext2fs_test_block_bitmap2(fs()->block_map, block) == 0) ++free;
  }
  ext2fs_free_blocks_count_set(fs()->super, ext2fs_free_blocks_count(fs()->super) + free -
                                                ext2fs_bg_free_blocks_count(fs(), group));
  ext2fs_bg_free_blocks_count_set(fs(), group, free);
}

// Nothing has ever been written this far, so its table of inodes is zero already.
Result<> Volume::AddGroup() {
  ext2_super_block& super = *fs()->super;
  const dgrp_t group = fs()->group_desc_count;
  if (group % EXT2_DESC_PER_BLOCK(&super) == 0) {
    const size_t bytes = fs()->desc_blocks * store::kPageBytes;
    TRY(Ext2(ext2fs_resize_mem(bytes, bytes + store::kPageBytes, &fs()->group_desc), "grow"));
    ++fs()->desc_blocks;
    std::memset(reinterpret_cast<char*>(fs()->group_desc) + bytes, 0, store::kPageBytes);
  }
  TRY(SetBlocks(++fs()->group_desc_count * kExt4GroupBlocks));
  super.s_inodes_count += kExt4InodesPerGroup;
  super.s_free_inodes_count += kExt4InodesPerGroup;
  TRY(Ext2(ext2fs_resize_inode_bitmap2(super.s_inodes_count, super.s_inodes_count, fs()->inode_map),
           "resize a bitmap"));

  blk_t copies = 0;
  TRY(Ext2(ext2fs_super_and_bgd_loc2(fs(), group, nullptr, nullptr, nullptr, &copies), "grow"));
  const blk64_t first = group * kExt4GroupBlocks;
  ext2fs_block_bitmap_loc_set(fs(), group, first + copies);
  ext2fs_inode_bitmap_loc_set(fs(), group, first + copies + 1);
  ext2fs_inode_table_loc_set(fs(), group, first + copies + 2);
  ext2fs_mark_block_bitmap_range2(fs()->block_map, first,
                                  copies + 2 + fs()->inode_blocks_per_group);
  ext2fs_bg_free_inodes_count_set(fs(), group, kExt4InodesPerGroup);
  ext2fs_bg_itable_unused_set(fs(), group, kExt4InodesPerGroup);
  ext2fs_bg_flags_set(fs(), group, EXT2_BG_INODE_ZEROED);
  CountFreeInLastGroup();
  return {};
}

Result<> Volume::Reserve(uint64_t blocks) {
  ext2_super_block* super = fs()->super;
  const uint64_t used = ext2fs_blocks_count(super) - ext2fs_free_blocks_count(super) -
                        uint64_t{fs()->group_desc_count} * fs()->inode_blocks_per_group;
  if (used + blocks > limit_.bytes / store::kPageBytes) {
    return Fail("it is larger than ", limit_.bytes >> 20, " MiB");
  }
  while (ext2fs_free_blocks_count(super) < blocks + kSpareBlocks) TRY(AddGroup());
  return {};
}

Result<store::Range> Volume::TakeBlocks(uint64_t most) {
  TRY(Reserve(most));
  blk64_t start = 0, count = 0;
  TRY(Ext2(ext2fs_new_range(fs(), 0, next_block_, most, nullptr, &start, &count), "find blocks"));
  count = std::min<uint64_t>(count, most);
  ext2fs_block_alloc_stats_range(fs(), start, count, +1);
  next_block_ = start + count;
  least_blocks_ = std::max<uint64_t>(least_blocks_, next_block_);
  return store::Range{start, start + count};
}

Result<ext2_ino_t> Volume::TakeInode(bool directory) {
  const ext2_super_block& super = *fs()->super;
  if (super.s_inodes_count - super.s_free_inodes_count >= limit_.files + EXT2_GOOD_OLD_FIRST_INO) {
    return Fail("it has more than ", limit_.files, " files");
  }
  if (super.s_free_inodes_count == 0) TRY(AddGroup());
  const auto search = [&](ext2_ino_t from) {
    return ext2fs_find_first_zero_inode_bitmap2(fs()->inode_map, from, super.s_inodes_count,
                                                &next_inode_);
  };
  if (search(next_inode_) != 0) TRY(Ext2(search(EXT2_GOOD_OLD_FIRST_INO), "find an inode"));
  ext2fs_inode_alloc_stats2(fs(), next_inode_, +1, directory ? 1 : 0);
  return next_inode_;
}

Result<uint64_t> Volume::Close() {
  const uint64_t most = ext2fs_blocks_count(fs()->super);
  uint64_t end = most;
  while (ext2fs_test_block_bitmap2(fs()->block_map, end - 1) == 0) --end;
  end = std::min(most, std::max(least_blocks_, end + kSpareBlocks));
  TRY(SetBlocks(end));
  CountFreeInLastGroup();
  for (dgrp_t group = 0; group < fs()->group_desc_count; ++group) {
    ext2fs_group_desc_csum_set(fs(), group);
  }
  ext2fs_mark_bb_dirty(fs());
  ext2fs_mark_ib_dirty(fs());
  TRY(Ext2(ext2fs_write_bitmaps(fs()), "write the bitmaps"));
  TRY(Ext2(ext2fs_flush(fs()), "write the tables"));
  return end * store::kPageBytes;
}

}  // namespace ramet::unpack
