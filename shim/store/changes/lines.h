// Comparing and merging texts by line, as git does. libgit2 does the work.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/result.h"
#include "proto/changes.pb.h"

namespace ramet::changes {

struct Hunks {
  // The part of a patch that follows its names: hunks, or for other than text a binary patch.
  std::string text;
  uint64_t added_lines = 0;
  uint64_t removed_lines = 0;
};
Result<Hunks> DiffLines(std::string_view before, std::string_view after, bool as_text);

// The name that git gives those contents.
Result<std::string> BlobId(std::string_view bytes);

struct Version {
  std::string name;
  std::string text;
};
struct MergedText {
  std::string text;
  bool conflicts = false;
};
// Where lines conflict it has both between markers, unless `resolution` prefers a side.
Result<MergedText> MergeLines(const std::string& base, const Version& ours, const Version& theirs,
                              Merge::Resolution resolution);

}  // namespace ramet::changes
