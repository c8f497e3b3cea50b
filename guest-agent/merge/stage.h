// The first half of a merge: all that takes time or room, and nothing that the workload can see.
#pragma once

#include <memory>
#include <set>

#include "guest-agent/merge/places.h"

namespace ramet::guest {

// Destruction removes what it has made, and what a Commit has replaced.
class Stage {
 public:
  // A guest has one at a time. `prefix` is as for Places.
  static Result<std::unique_ptr<Stage>> Create(const std::string& prefix, const std::string& id);
  Stage(const Stage&) = delete;
  ~Stage();

  // As proto/agent.proto says of STAGE. After the end, a Commit can follow.
  Result<> Take(const agent::Piece& piece);

 private:
  Stage(const std::string& prefix, std::string id, Fd lock)
      : places_(prefix), id_(std::move(id)), lock_(std::move(lock)) {}

  Result<> MakeFolder(const std::string& root);
  Result<> Begin(const agent::Step& step);
  Result<> MakeFile();
  Result<> Fill(const agent::Piece& piece);
  Result<> FinishFile();
  Result<> Publish();

  Places places_;
  const std::string id_;
  const Fd lock_;
  std::set<std::string> roots_;
  Fd list_;
  size_t steps_ = 0;
  // The latest, with its new file if it has one of its own, and how much of that has come.
  agent::Step step_;
  Place place_;
  Fd file_;
  uint64_t offset_ = 0;
};

}  // namespace ramet::guest
