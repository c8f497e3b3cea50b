// What one side has at one path.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "shim/store/changes/ext4.h"

namespace ramet::changes {

// A longer file is never held in memory, and so is never taken apart into lines.
inline constexpr uint64_t kMaxTextBytes = uint64_t{16} << 20;

struct File {
  // With a number of zero there is none.
  static Result<File> Of(Ext4& ext4, InodeNumber number);

  bool exists() const { return inode.mode() != 0; }
  mode_t type() const { return inode.mode() & S_IFMT; }
  bool is_directory() const { return type() == S_IFDIR; }

  // A regular file's bytes or a link's target. Nothing if that is over kMaxTextBytes.
  Result<std::optional<std::string>> ReadWhole() const;
  // Gives a regular file's bytes in order and in bounded parts, each with the hole before it.
  Result<> Stream(const std::function<Result<>(uint64_t hole, std::string data)>& take) const;

  agent::Inode inode;
  // Where a regular file's bytes are: in `text` if a merge has made them.
  Ext4* ext4 = nullptr;
  std::shared_ptr<const std::string> text;
};

// Whether it has no NUL character.
bool IsText(const std::optional<std::string>& bytes);

// The type, and the bytes, the target or the device.
Result<bool> SameContents(const File& first, const File& second);
bool SameExtendedAttributes(const agent::Inode& first, const agent::Inode& second);
// Those, the mode and the owner. Times don't count.
bool SameAttributes(const File& first, const File& second);
Result<bool> Same(const File& first, const File& second);

}  // namespace ramet::changes
