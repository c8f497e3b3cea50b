// The names in an ext4, as an image's layers change them. No path leads out of its root.
//
// libext2fs scans a directory for each name that it adds or looks up. So the directories that a
// layer touches are kept in memory, at about 100 bytes for a name, and each is written once.
#pragma once

#include <optional>

#include "shim/store/unpack/inode.h"

namespace ramet::unpack {

class Tree {
 public:
  // The volume must outlive it.
  static Result<Tree> Open(Volume& volume);

  // What has been added until now is then of a lower layer.
  void BeginLayer() { ++layer_; }

  // These two make any missing parents, and replace what has the name. Only a directory that takes
  // a directory's place keeps its contents. The caller gives a file or a link its own.
  Result<Inode> Add(std::string_view path, const Attributes& attributes);
  Result<> AddHardLink(std::string_view path, std::string_view target);
  // Removes what lower layers have under `name` in a directory, or with no name, in all of it.
  Result<> Hide(std::string_view directory, const std::optional<std::string>& name);

  // Writes the directories that have changed.
  Result<> Finish();

 private:
  struct Entry {
    ext2_ino_t inode = 0;
    uint8_t type = EXT2_FT_UNKNOWN;
    // The last that added it, or anything below it.
    uint16_t layer = 0;
  };
  struct Directory {
    ext2_ino_t inode = 0;
    ext2_ino_t parent = 0;
    std::map<std::string, Entry, std::less<>> entries;
    bool changed = false;
  };

  explicit Tree(Volume& volume) : volume_(&volume) {}

  Result<Directory*> Load(ext2_ino_t inode);
  // Follows symbolic links. Without `create` it is null if there is no such directory.
  Result<Directory*> Walk(std::string_view path, bool create);
  Result<Inode> Create(Directory& parent, const std::string& name, const Attributes& attributes);
  Result<> Remove(Directory& parent, const std::string& name);
  Result<> Write(const Directory& directory);

  Volume* volume_;
  uint16_t layer_ = 0;
  std::map<ext2_ino_t, Directory> directories_;
};

// The directory and the last name of a path, once `.` and `..` are gone. The root has no name.
std::pair<std::string, std::string> SplitPath(std::string_view path);

}  // namespace ramet::unpack
