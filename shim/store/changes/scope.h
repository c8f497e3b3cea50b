// Which paths a diff or a merge is about.
#pragma once

#include "proto/changes.pb.h"

namespace ramet::changes {

// Paths are whole: a volume's begin with its mount point. It borrows the query.
class Scope {
 public:
  explicit Scope(const Query& query) : query_(query) {}

  // Whether it is within the chosen paths.
  bool Has(const std::string& path) const;
  // Whether it is that, or a directory on the way to them. What Ramet writes is neither.
  bool Reaches(const std::string& path) const;

 private:
  const Query& query_;
};

}  // namespace ramet::changes
