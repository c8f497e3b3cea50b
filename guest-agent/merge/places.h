// Where a merge keeps its files in a guest, and how it reaches the paths that it changes.
//
// Each file system that it changes has a private folder at its top. Step N's file waits there as
// N.new, and what that replaces goes there as N.old. The root's folder also has the list of steps:
// under the merge's id once all is ready, and as kUndoList while the steps are being taken.
#pragma once

#include <sys/stat.h>

#include <map>

#include "lib/base/fd.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

inline constexpr const char* kMergeFolder = ".ramet-merge";
inline constexpr const char* kUndoList = "undo";

inline std::string NewName(size_t step) { return Cat(step, ".new"); }
inline std::string OldName(size_t step) { return Cat(step, ".old"); }
// For messages.
std::string PathOf(const agent::Step& step);

// A name in a directory that is held open.
struct Place {
  std::string ProcPath() const { return Cat("/proc/self/fd/", directory.get(), "/", name); }
  // With a mode of zero if there is nothing.
  Result<struct stat> Stat() const;
  // The owner, the extended attributes and the mode.
  Result<> SetAttributes(const agent::Inode& inode) const;

  Fd directory;
  std::string name;
};

class Places {
 public:
  // `prefix` is empty, but in tests.
  explicit Places(std::string prefix) : prefix_(std::move(prefix)) {}

  std::string FolderPath(const std::string& root) const;
  Result<Place> InFolder(const std::string& root, std::string name);
  // It follows no link, and enters no other file system.
  Result<Place> Of(const agent::Step& step);
  // Writes out each file system that it has been used on.
  Result<> Sync() const;

 private:
  Result<Fd> OpenBeneath(const std::string& root, const std::string& directory);

  std::string prefix_;
  std::map<std::string, Fd> roots_;
};

}  // namespace ramet::guest
