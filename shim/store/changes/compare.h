// Finds the paths at which two file systems differ.
#pragma once

#include "shim/store/changes/file.h"
#include "shim/store/changes/scope.h"

namespace ramet::changes {

struct Difference {
  std::string path;
  File before;
  File after;
  bool contents_differ = false;
};

// Both are mounted at `root`. They come by name, each directory before what is in it. The work is
// in proportion to what differs, and to the size of the directories that lead there.
Result<> Compare(Ext4& before, Ext4& after, const std::string& root, const Scope& scope,
                 const std::function<Result<>(Difference)>& take);

// Takes them with each directory before what is in it. Afterwards a directory is emptied before it
// goes, and made before it is filled.
void OrderForWriting(std::vector<Difference>& differences);

}  // namespace ramet::changes
