// A file system as a merge would leave it: the one on disk, with some paths replaced.
#pragma once

#include <map>

#include "shim/store/changes/compare.h"

namespace ramet::changes {

// Paths are whole, and no link is followed.
class Draft {
 public:
  // It is mounted at `root`.
  Draft(Ext4& ext4, std::string root) : ext4_(ext4), root_(std::move(root)) {}

  const std::string& root() const { return root_; }

  Result<File> At(const std::string& path);
  // The paths of what is in a directory.
  Result<std::vector<std::string>> ChildrenOf(const std::string& path);
  // The caller keeps it a tree: it empties a directory first, and makes a parent first.
  Result<> Set(const std::string& path, File file);
  // From the disk, in the order of their paths.
  Result<std::vector<Difference>> Differences();

 private:
  Result<InodeNumber> Find(const std::string& path);
  // On disk. Empty unless it is a directory.
  Result<const std::vector<Ext4::Entry>*> Listing(InodeNumber inode);

  Ext4& ext4_;
  const std::string root_;
  std::map<InodeNumber, std::vector<Ext4::Entry>> listings_;
  std::map<std::string, File> replaced_;
  uint64_t text_bytes_ = 0;
};

}  // namespace ramet::changes
