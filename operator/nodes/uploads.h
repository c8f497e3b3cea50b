// Where the files that builds copy are kept. Each replica works that out alike, so nothing records
// it.
#pragma once

#include "operator/nodes/husk_client.h"

namespace ramet::op {

class UploadSite {
 public:
  // `hash` is the client's name for the upload. With the namespace's UID, a later namespace of that
  // name finds none of this one's.
  UploadSite(std::vector<HuskClientPtr> nodes, const std::string& ns, const std::string& ns_uid,
             const std::string& hash);

  // Whether one of the first few nodes has it. That counts as a use.
  bool IsPresent() const;
  // From whichever node has it. ENOENT if none that answers does.
  Result<std::string> Read(uint64_t offset) const;
  // Parts come in order. The first goes to the first node that takes it, and the rest follow.
  Result<> Write(std::string data, bool last);

 private:
  // Those that are connected, the one that should have it first.
  std::vector<HuskClientPtr> nodes_;
  husk::WriteUploadRequest next_;
};

}  // namespace ramet::op
