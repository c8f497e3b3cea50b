#include "shim/store/changes/ext4.h"

#include <algorithm>
#include <cstring>

#include "lib/paths/paths.h"
#include "shim/store/unpack/disk_io.h"

namespace ramet::changes {
namespace {

constexpr uint32_t kKnownFeatures = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT2_FEATURE_INCOMPAT_META_BG |
                                    EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG |
                                    EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_CSUM_SEED;
constexpr uint32_t kGroupBlocks = 8 * kBlockBytes;

// libext2fs allocates by what a superblock says.
bool IsPlausible(ext2_super_block& super, uint64_t disk_bytes) {
  return super.s_magic == EXT2_SUPER_MAGIC && super.s_log_block_size == 2 &&
         super.s_log_cluster_size == 2 && super.s_first_data_block == 0 &&
         super.s_blocks_per_group == kGroupBlocks && super.s_inodes_per_group <= kGroupBlocks &&
         super.s_desc_size <= EXT2_MIN_DESC_SIZE_64BIT &&
         (super.s_feature_incompat & ~kKnownFeatures) == 0 &&
         ext2fs_blocks_count(&super) <= disk_bytes / kBlockBytes;
}

int64_t ChangeTime(const ext2_inode_large& raw) {
  constexpr uint64_t kBillion = 1'000'000'000;
  const uint32_t extra = raw.i_extra_isize >= 8 ? raw.i_ctime_extra : 0;
  const int64_t seconds = static_cast<int32_t>(raw.i_ctime) + (int64_t{extra & 3} << 32);
  return static_cast<int64_t>(seconds * kBillion + (extra >> 2));
}

// For libext2fs's callbacks, which take a pointer as their last argument.
template <typename Function, typename... Arguments>
int Forward(void* function, Arguments... arguments) {
  return (*static_cast<Function*>(function))(arguments...);
}

}  // namespace

Ext4::Ext4(std::string name, store::DiskState disk)
    : name_(std::move(name)), state_(disk), disk_(std::move(disk), {}) {}

Ext4::~Ext4() {
  if (fs_ != nullptr) ext2fs_free(fs_);
}

Result<std::unique_ptr<Ext4>> Ext4::Open(std::string name, store::DiskState disk) {
  std::unique_ptr<Ext4> ext4(new Ext4(std::move(name), std::move(disk)));
  ext2_super_block super{};
  std::memcpy(&super, TRY(ext4->Read({0, 1})).data() + SUPERBLOCK_OFFSET, sizeof super);
  if (!IsPlausible(super, ext4->state_.bytes)) {
    return ext4->Corrupt("its superblock is not that of an ext4 such as Ramet makes");
  }
  TRY(ext4->Check(ext2fs_open2("disk", nullptr, EXT2_FLAG_64BITS, 0, 0,
                               unpack::ManagerFor(ext4->disk_), &ext4->fs_)));
  TRY(ext4->ReadLayout());
  return ext4;
}

Result<> Ext4::ReadLayout() {
  layout_.inode_bytes = EXT2_INODE_SIZE(fs_->super);
  layout_.inodes_per_group = fs_->super->s_inodes_per_group;
  for (dgrp_t group = 0; group < fs_->group_desc_count; ++group) {
    const uint64_t table = ext2fs_inode_table_loc(fs_, group);
    if (table >= blocks()) return Corrupt("a table of inodes is past its end");
    layout_.inode_tables.push_back({table, table + fs_->inode_blocks_per_group});
    blk_t copies = 0;
    TRY(Check(ext2fs_super_and_bgd_loc2(fs_, group, nullptr, nullptr, nullptr, &copies)));
    const uint64_t first = uint64_t{group} * kGroupBlocks;
    layout_.bookkeeping.push_back({first, first + copies});
    for (const uint64_t bitmap :
         {ext2fs_block_bitmap_loc(fs_, group), ext2fs_inode_bitmap_loc(fs_, group)}) {
      layout_.bookkeeping.push_back({bitmap, bitmap + 1});
    }
  }
  return {};
}

uint64_t Ext4::blocks() const { return ext2fs_blocks_count(fs_->super); }
InodeNumber Ext4::inodes() const { return fs_->super->s_inodes_count; }

Error Ext4::Corrupt(std::string_view how) const {
  return {Cat("the file system of ", name_, " is corrupt: ", how), EBADMSG};
}

Result<> Ext4::Check(long code) const {
  return code == 0 ? Result<>() : Corrupt(error_message(code));
}

Result<std::string> Ext4::Read(Range blocks) const {
  if (blocks.start > blocks.end || blocks.end > state_.bytes / kBlockBytes) {
    return Corrupt("it refers to a block past its end");
  }
  std::string bytes(blocks.size() * kBlockBytes, '\0');
  TRY(disk_.Read(blocks.start * kBlockBytes, {bytes.data(), bytes.size()}).In(name_));
  return bytes;
}

Result<bool> Ext4::IsAllocated(uint64_t block) {
  const uint64_t group = block / kGroupBlocks, bit = block % kGroupBlocks;
  if (block >= blocks() || ext2fs_bg_flags_test(fs_, group, EXT2_BG_BLOCK_UNINIT) != 0)
    return false;
  if (group != bitmap_group_) {
    const uint64_t at = ext2fs_block_bitmap_loc(fs_, group);
    bitmap_ = TRY(Read({at, at + 1}));
    bitmap_group_ = group;
  }
  return (bitmap_[bit / 8] >> bit % 8 & 1) != 0;
}

Result<std::pair<mode_t, uint32_t>> Ext4::Peek(InodeNumber number) {
  ext2_inode raw{};
  if (number == kRootInode || (number >= EXT2_GOOD_OLD_FIRST_INO && number <= inodes())) {
    TRY(Check(ext2fs_read_inode(fs_, number, &raw)));
  }
  return std::pair<mode_t, uint32_t>(raw.i_links_count == 0 ? 0 : raw.i_mode, raw.i_links_count);
}

Result<agent::Inode> Ext4::Describe(InodeNumber number) {
  const mode_t mode = TRY(Peek(number)).first;
  if (!(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
        S_ISFIFO(mode) || S_ISSOCK(mode))) {
    return Corrupt(Cat("a name leads to inode ", number, ", which is no file's"));
  }
  ext2_inode_large raw{};
  TRY(Check(ext2fs_read_inode_full(fs_, number, EXT2_INODE(&raw), sizeof raw)));
  agent::Inode inode;
  inode.set_number(number);
  inode.set_mode(mode);
  inode.set_uid(inode_uid(raw));
  inode.set_gid(inode_gid(raw));
  inode.set_changed_unix_ns(ChangeTime(raw));
  const uint64_t size = EXT2_I_SIZE(&raw);
  if (size > kBlockBytes << 32) return Corrupt(Cat("inode ", number, " is too long"));
  if (S_ISREG(mode)) inode.set_size(size);
  // Both of the disk's encodings agree with makedev's.
  if (S_ISCHR(mode) || S_ISBLK(mode)) inode.set_device(raw.i_block[raw.i_block[0] == 0 ? 1 : 0]);
  if (S_ISLNK(mode)) {
    TRY(ReadLink(inode, {reinterpret_cast<const char*>(raw.i_block), sizeof raw.i_block}, size));
  }
  TRY(ReadAttributes(inode));
  return inode;
}

Result<> Ext4::ReadLink(agent::Inode& inode, std::string_view in_inode, uint64_t size) {
  std::string target(in_inode);
  if (size >= in_inode.size()) {
    const std::vector<Run> runs = TRY(AllocationOf(inode.number())).data;
    target = runs.empty() ? "" : TRY(Read({runs[0].blocks.start, runs[0].blocks.start + 1}));
  }
  if (size == 0 || size >= target.size() || target.find('\0') < size) {
    return Corrupt(Cat("the link in inode ", inode.number(), " has no target"));
  }
  inode.set_link(target.substr(0, size));
  return {};
}

Result<> Ext4::ReadAttributes(agent::Inode& inode) {
  ext2_xattr_handle* handle = nullptr;
  TRY(Check(ext2fs_xattrs_open(fs_, inode.number(), &handle)));
  const std::unique_ptr<ext2_xattr_handle*, errcode_t (*)(ext2_xattr_handle**)> closer(
      &handle, ext2fs_xattrs_close);
  TRY(Check(ext2fs_xattrs_read(handle)));
  std::vector<std::string> names;
  const auto note = [](char* name, char*, size_t, void* all) {
    static_cast<std::vector<std::string>*>(all)->emplace_back(name);
    return 0;
  };
  TRY(Check(ext2fs_xattrs_iterate(handle, note, &names)));
  std::ranges::sort(names);
  for (const std::string& name : names) {
    // Only this call gives an ACL in the form that setxattr takes.
    void* value = nullptr;
    size_t size = 0;
    TRY(Check(ext2fs_xattr_get(handle, name.c_str(), &value, &size)));
    agent::Attribute& attribute = *inode.add_attributes();
    attribute.set_name(name);
    attribute.set_value(static_cast<const char*>(value), size);
    ext2fs_free_mem(&value);
  }
  return {};
}

Result<Ext4::Allocation> Ext4::AllocationOf(InodeNumber number) {
  ext2_inode raw{};
  TRY(Check(ext2fs_read_inode(fs_, number, &raw)));
  Allocation allocation;
  if (const uint64_t block = ext2fs_file_acl_block(fs_, &raw); block != 0) {
    allocation.other.push_back({block, block + 1});
  }
  if (ext2fs_inode_has_valid_blocks2(fs_, &raw) == 0) return allocation;
  TRY((raw.i_flags & EXT4_EXTENTS_FL) != 0 ? ReadExtents(number, allocation)
                                           : ReadBlockMap(number, allocation));
  uint64_t next = 0, total = 0;
  for (const auto& [logical, range] : allocation.data) {
    total += range.size();
    if (logical < next || range.start == 0 || range.size() == 0 || range.end > blocks() ||
        total > blocks()) {
      return Corrupt(Cat("inode ", number, " has blocks that it can't have"));
    }
    next = logical + range.size();
  }
  return allocation;
}

Result<> Ext4::ReadExtents(InodeNumber number, Allocation& allocation) {
  ext2_extent_handle_t opened = nullptr;
  TRY(Check(ext2fs_extent_open(fs_, number, &opened)));
  const std::unique_ptr<ext2_extent_handle, void (*)(ext2_extent_handle_t)> handle(
      opened, ext2fs_extent_free);
  ext2fs_extent extent{};
  for (int move = EXT2_EXTENT_ROOT;; move = EXT2_EXTENT_NEXT) {
    const errcode_t code = ext2fs_extent_get(opened, move, &extent);
    if (code == EXT2_ET_EXTENT_NO_NEXT) return {};
    TRY(Check(code));
    if (allocation.data.size() + allocation.other.size() > blocks()) {
      return Corrupt(Cat("inode ", number, " has too many extents"));
    }
    const bool leaf = (extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) != 0;
    const Range range{extent.e_pblk, extent.e_pblk + (leaf ? extent.e_len : 1)};
    if (leaf && (extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT) == 0) {
      allocation.data.push_back({extent.e_lblk, range});
    } else {
      allocation.other.push_back(range);
    }
  }
}

Result<> Ext4::ReadBlockMap(InodeNumber number, Allocation& allocation) {
  uint64_t count = 0;
  auto note = [&](uint64_t block, int64_t logical) {
    if (logical < 0) {
      allocation.other.push_back({block, block + 1});
    } else {
      allocation.data.push_back({static_cast<uint64_t>(logical), {block, block + 1}});
    }
    return ++count > blocks() ? BLOCK_ABORT : 0;
  };
  const auto each = [](ext2_filsys, blk64_t* block, e2_blkcnt_t logical, blk64_t, int, void* to) {
    return Forward<decltype(note)>(to, *block, logical);
  };
  TRY(Check(ext2fs_block_iterate3(fs_, number, BLOCK_FLAG_READ_ONLY, nullptr, each, &note)));
  return count > blocks() ? Corrupt(Cat("inode ", number, " has too many blocks")) : Result<>();
}

Result<> Ext4::Scan(InodeNumber directory,
                    const std::function<void(std::string_view, InodeNumber, bool)>& visit) {
  // This bounds the blocks that the library goes through.
  TRY(AllocationOf(directory));
  bool well_named = true;
  auto note = [&](const ext2_dir_entry* entry) {
    const std::string_view name(entry->name, ext2fs_dirent_name_len(entry));
    if (name == "." || name == "..") return 0;
    well_named &= paths::IsName(name);
    if (well_named) visit(name, entry->inode, ext2fs_dirent_file_type(entry) == EXT2_FT_DIR);
    return 0;
  };
  const auto each = [](ext2_dir_entry* entry, int, int, char*, void* to) {
    return Forward<decltype(note)>(to, entry);
  };
  TRY(Check(ext2fs_dir_iterate(fs_, directory, 0, nullptr, each, &note)));
  return well_named ? Result<>() : Corrupt("a name is empty, or has a slash or a NUL character");
}

Result<std::vector<Ext4::Entry>> Ext4::List(InodeNumber directory) {
  std::vector<Entry> entries;
  TRY(Scan(directory, [&](std::string_view name, InodeNumber inode, bool is_directory) {
    entries.push_back({std::string(name), inode, is_directory});
  }));
  std::ranges::sort(entries, {}, &Entry::name);
  if (std::ranges::adjacent_find(entries, {}, &Entry::name) != entries.end()) {
    return Corrupt("a directory has one name twice");
  }
  return entries;
}

Result<InodeNumber> Ext4::ParentOf(InodeNumber directory) {
  TRY(AllocationOf(directory));
  ext2_ino_t parent = 0;
  TRY(Check(ext2fs_lookup(fs_, directory, "..", 2, nullptr, &parent)));
  return parent;
}

}  // namespace ramet::changes
