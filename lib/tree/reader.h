// Files as a stream of Pieces.
#pragma once

#include <sys/stat.h>

#include <functional>

#include "lib/base/fd.h"
#include "proto/agent.pb.h"

namespace ramet::tree {

using Sink = std::function<Result<>(agent::Piece)>;

// The last piece of a file's contents, or of a tree.
inline agent::Piece EndPiece() {
  agent::Piece end;
  end.mutable_end();
  return end;
}

// Of a link itself. It has no owner or group, whose numbers are in `file`.
Result<agent::Entry> Describe(const std::string& path, struct stat& file);
Result<agent::Entry> Describe(const std::string& path);

// As data, to its end, which it doesn't mark.
Result<> ReadAll(int fd, const Sink& sink);

// Each directory comes before what is in it. No link is followed.
Result<> ReadTree(const std::string& root, const Sink& sink);

}  // namespace ramet::tree
