// One file of an ext4: its attributes and its contents, but not its names.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "shim/store/unpack/volume.h"

namespace ramet::unpack {

struct Attributes {
  // With the file's type.
  mode_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t modified = 0;
  dev_t device = 0;
  std::map<std::string, std::string> extended;
};

// Fills all of the buffer with a file's next bytes.
using Source = std::function<Result<>(std::span<char> buffer)>;

// Each change is written at once. Only one may be in use for a number.
class Inode {
 public:
  static Result<Inode> Read(Volume& volume, ext2_ino_t number);
  // For a number that has just been taken. It is empty, and has one link.
  static Result<Inode> Create(Volume& volume, ext2_ino_t number, const Attributes& attributes);

  mode_t mode() const { return raw_.fields.i_mode; }
  uint16_t links() const { return raw_.fields.i_links_count; }

  Result<> SetLinks(uint16_t links);
  // The type stays the same.
  Result<> SetAttributes(const Attributes& attributes);
  // Blocks of zeros become holes.
  Result<> SetContents(uint64_t size, const Source& source);
  Result<> SetContents(std::string_view bytes);
  // For a symbolic link.
  Result<> SetTarget(std::string_view target);
  Result<std::string> Target();
  // Frees it, and all of its blocks.
  Result<> Delete();

 private:
  Inode(Volume& volume, ext2_ino_t number) : volume_(&volume), number_(number) {}

  ext2_filsys fs() const { return volume_->fs(); }
  ext2_inode* small() { return reinterpret_cast<ext2_inode*>(&raw_); }
  Result<> Store();
  Result<> FreeContents();
  Result<> WriteRun(uint64_t first_block, std::span<char> bytes, std::vector<ext2fs_extent>& all);
  Result<> SetExtents(std::vector<ext2fs_extent>& extents);
  Result<> AddExtended(const std::map<std::string, std::string>& extended);

  Volume* volume_;
  ext2_ino_t number_;
  struct {
    ext2_inode_large fields;
    std::array<char, store::kExt4InodeBytes - sizeof(ext2_inode_large)> extended;
  } raw_{};
};

}  // namespace ramet::unpack
