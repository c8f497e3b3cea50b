// Merges the three versions of one path.
#pragma once

#include "proto/changes.pb.h"
#include "shim/store/changes/file.h"

namespace ramet::changes {

struct Outcome {
  File file;
  // The first that it met, if any. Unless that is resolved, `file` is of no use.
  Conflict::Kind conflict = Conflict::KIND_UNSPECIFIED;
  bool resolved = true;
};

struct ThreeWay {
  // Contents, mode, owner and extended attributes are each merged by themselves.
  Result<Outcome> Run(const File& base, const File& ours, const File& theirs) const;

  std::string our_name;
  std::string their_name;
  Merge::Resolution resolution = Merge::NONE;
};

}  // namespace ramet::changes
