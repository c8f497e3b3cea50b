#include "shim/store/unpack/inode.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>

namespace ramet::unpack {
namespace {

using store::kPageBytes;

uint64_t BlocksFor(uint64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }

// The runs of blocks that aren't zero.
std::vector<store::Range> DataIn(std::span<const char> blocks) {
  static constexpr std::array<char, kPageBytes> kZeros{};
  std::vector<store::Range> runs;
  for (uint64_t at = 0; at < blocks.size(); at += kPageBytes) {
    if (std::memcmp(&blocks[at], kZeros.data(), kPageBytes) != 0) {
      store::Append(runs, {at, at + kPageBytes});
    }
  }
  return runs;
}

}  // namespace

Result<Inode> Inode::Read(Volume& volume, ext2_ino_t number) {
  Inode inode(volume, number);
  TRY(Ext2(ext2fs_read_inode_full(volume.fs(), number, inode.small(), sizeof raw_),
           "read an inode"));
  return inode;
}

Result<Inode> Inode::Create(Volume& volume, ext2_ino_t number, const Attributes& attributes) {
  Inode inode(volume, number);
  ext2_inode_large& fields = inode.raw_.fields;
  fields.i_links_count = 1;
  fields.i_extra_isize = sizeof fields - EXT2_GOOD_OLD_INODE_SIZE;
  if (S_ISCHR(attributes.mode) || S_ISBLK(attributes.mode)) {
    const uint32_t high = major(attributes.device) & 0xfff, low = minor(attributes.device);
    fields.i_block[1] = (low & 0xff) | (high << 8) | ((low & ~0xffU) << 12);
  }
  TRY(inode.SetAttributes(attributes));
  return inode;
}

Result<> Inode::Store() {
  return Ext2(ext2fs_write_inode_full(fs(), number_, small(), sizeof raw_), "write an inode");
}

Result<> Inode::SetLinks(uint16_t links) {
  raw_.fields.i_links_count = links;
  return Store();
}

Result<> Inode::SetAttributes(const Attributes& attributes) {
  ext2_inode_large& fields = raw_.fields;
  TRY(Ext2(ext2fs_free_ext_attr(fs(), number_, &fields), "free extended attributes"));
  raw_.extended = {};
  fields.i_mode = attributes.mode;
  fields.i_uid = attributes.uid;
  fields.i_gid = attributes.gid;
  ext2fs_set_i_uid_high(fields, attributes.uid >> 16);
  ext2fs_set_i_gid_high(fields, attributes.gid >> 16);
  // A signed 32 bits, and two more that count multiples of 2^32 seconds.
  const int64_t time = std::clamp<int64_t>(attributes.modified, INT32_MIN, (int64_t{3} << 32));
  fields.i_atime = fields.i_ctime = fields.i_mtime = fields.i_crtime = time;
  fields.i_atime_extra = fields.i_ctime_extra = fields.i_mtime_extra = fields.i_crtime_extra =
      (time - static_cast<int32_t>(time)) >> 32;
  TRY(Store());
  return attributes.extended.empty() ? Result<>() : AddExtended(attributes.extended);
}

Result<> Inode::AddExtended(const std::map<std::string, std::string>& extended) {
  TRY(volume_->Reserve(1));
  ext2_xattr_handle* handle = nullptr;
  TRY(Ext2(ext2fs_xattrs_open(fs(), number_, &handle), "open extended attributes"));
  const auto close = [](ext2_xattr_handle* open) { ext2fs_xattrs_close(&open); };
  const std::unique_ptr<ext2_xattr_handle, decltype(close)> owned(handle, close);
  for (const auto& [name, value] : extended) {
    TRY(Ext2(ext2fs_xattr_set(handle, name.c_str(), value.data(), value.size()),
             Cat("set ", Printable(name))));
  }
  *this = TRY(Read(*volume_, number_));
  return {};
}

Result<> Inode::FreeContents() {
  ext2_inode_large& fields = raw_.fields;
  if ((fields.i_flags & EXT4_EXTENTS_FL) == 0) return {};
  const auto release = [](ext2_filsys fs, blk64_t* block, e2_blkcnt_t, blk64_t, int, void*) {
    ext2fs_block_alloc_stats2(fs, *block, -1);
    return 0;
  };
  TRY(Ext2(ext2fs_block_iterate3(fs(), number_, BLOCK_FLAG_READ_ONLY, nullptr, release, nullptr),
           "free a file's blocks"));
  std::ranges::fill(fields.i_block, 0);
  return Ext2(ext2fs_iblk_set(fs(), small(), fields.i_file_acl != 0 ? 1 : 0), "count blocks");
}

Result<> Inode::WriteRun(uint64_t first_block, std::span<char> bytes,
                         std::vector<ext2fs_extent>& all) {
  while (!bytes.empty()) {
    const store::Range taken = TRY(volume_->TakeBlocks(bytes.size() / kPageBytes));
    const auto count = static_cast<uint32_t>(taken.size());
    TRY(volume_->disk().Write(taken.start * kPageBytes, {bytes.data(), count * kPageBytes}));
    TRY(Ext2(ext2fs_iblk_add_blocks(fs(), small(), count), "count blocks"));
    if (!all.empty() && all.back().e_pblk + all.back().e_len == taken.start &&
        all.back().e_lblk + all.back().e_len == first_block &&
        all.back().e_len + count <= EXT_INIT_MAX_LEN) {
      all.back().e_len += count;
    } else {
      all.push_back({.e_pblk = taken.start, .e_lblk = first_block, .e_len = count});
    }
    first_block += count;
    bytes = bytes.subspan(count * kPageBytes);
  }
  return {};
}

Result<> Inode::SetExtents(std::vector<ext2fs_extent>& extents) {
  ext2_extent_handle_t handle = nullptr;
  TRY(Ext2(ext2fs_extent_open2(fs(), number_, small(), &handle), "open a file's extents"));
  const std::unique_ptr<ext2_extent_handle, void (*)(ext2_extent_handle_t)> owned(
      handle, ext2fs_extent_free);
  for (int where = 0; ext2fs_extent & extent : extents) {
    TRY(volume_->Reserve(0));
    TRY(Ext2(ext2fs_extent_insert(handle, where, &extent), "add an extent"));
    TRY(Ext2(ext2fs_extent_fix_parents(handle), "add an extent"));
    where = EXT2_EXTENT_INSERT_AFTER;
  }
  return Store();
}

Result<> Inode::SetContents(uint64_t size, const Source& source) {
  TRY(FreeContents());
  TRY(Ext2(ext2fs_inode_size_set(fs(), small(), static_cast<ext2_off64_t>(size)), "size a file"));
  std::vector<ext2fs_extent> extents;
  std::vector<char> buffer;
  for (uint64_t at = 0; at < size; at += store::kMiB) {
    const uint64_t bytes = std::min(store::kMiB, size - at);
    buffer.assign(BlocksFor(bytes) * kPageBytes, 0);
    TRY(source(std::span(buffer).first(bytes)));
    for (const store::Range& run : DataIn(buffer)) {
      TRY(WriteRun((at + run.start) / kPageBytes, std::span(buffer).subspan(run.start, run.size()),
                   extents));
    }
  }
  return SetExtents(extents);
}

Result<> Inode::SetContents(std::string_view bytes) {
  return SetContents(bytes.size(), [&](std::span<char> buffer) {
    bytes.remove_prefix(bytes.copy(buffer.data(), buffer.size()));
    return Result<>();
  });
}

Result<> Inode::SetTarget(std::string_view target) {
  if (target.empty() || target.size() >= kPageBytes) {
    return Fail("a link's target must have 1 to 4095 bytes");
  }
  if (target.size() >= sizeof raw_.fields.i_block) return SetContents(target);
  std::memcpy(raw_.fields.i_block, target.data(), target.size());
  raw_.fields.i_size = target.size();
  return Store();
}

Result<std::string> Inode::Target() {
  std::string target(kPageBytes, '\0');
  if (raw_.fields.i_size < sizeof raw_.fields.i_block) {
    std::memcpy(target.data(), raw_.fields.i_block, raw_.fields.i_size);
  } else {
    blk64_t block = 0;
    TRY(Ext2(ext2fs_bmap2(fs(), number_, small(), nullptr, 0, 0, nullptr, &block), "read a link"));
    TRY(volume_->disk().Read(block * kPageBytes, {target.data(), kPageBytes}));
  }
  return target.substr(0, raw_.fields.i_size);
}

Result<> Inode::Delete() {
  TRY(FreeContents());
  TRY(Ext2(ext2fs_free_ext_attr(fs(), number_, &raw_.fields), "free extended attributes"));
  ext2fs_inode_alloc_stats2(fs(), number_, -1, S_ISDIR(mode()) ? 1 : 0);
  raw_ = {};
  return Store();
}

}  // namespace ramet::unpack
