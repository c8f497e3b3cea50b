#include "operator/nodes/uploads.h"

#include <algorithm>
#include <map>

#include "lib/base/random.h"
#include "lib/base/sha256.h"

namespace ramet::op {
namespace {

constexpr size_t kLikelyNodes = 3;

Result<husk::Chunk> ReadFrom(const HuskClient& node, const husk::Ref& ref, uint64_t offset) {
  husk::ReadUploadRequest request;
  *request.mutable_ref() = ref;
  request.set_offset(offset);
  return node.data().ReadUpload(request);
}

}  // namespace

UploadSite::UploadSite(std::vector<HuskClientPtr> nodes, const std::string& ns,
                       const std::string& ns_uid, const std::string& hash) {
  husk::Ref& ref = *next_.mutable_ref();
  ref.set_ns(ns);
  ref.set_id(Sha256(Cat(ns_uid, ' ', hash)).substr(0, 40));
  // Rendezvous hashing: a node that comes or goes moves only its own share.
  std::map<std::string, HuskClientPtr> ranked;
  for (HuskClientPtr& node : nodes) {
    const std::string rank = Sha256(ref.id() + node->name());
    if (node->connected()) ranked[rank] = std::move(node);
  }
  for (auto& [rank, node] : ranked) nodes_.push_back(std::move(node));
}

bool UploadSite::IsPresent() const {
  constexpr uint64_t kPastAnyEnd = uint64_t{1} << 40;
  for (size_t i = 0; i < std::min(nodes_.size(), kLikelyNodes); ++i) {
    if (ReadFrom(*nodes_[i], next_.ref(), kPastAnyEnd)) return true;
  }
  return false;
}

Result<std::string> UploadSite::Read(uint64_t offset) const {
  for (const HuskClientPtr& node : nodes_) {
    if (auto chunk = ReadFrom(*node, next_.ref(), offset)) return std::move(*chunk->mutable_data());
  }
  return Error{"no node that answers has it", ENOENT};
}

Result<> UploadSite::Write(std::string data, bool last) {
  if (nodes_.empty()) return Fail("no node answers");
  if (next_.offset() == 0) next_.set_attempt(Hex(TRY(RandomBytes(8))));
  next_.set_data(std::move(data));
  next_.set_last(last);
  for (;; nodes_.erase(nodes_.begin())) {
    const Result<husk::Empty> written = nodes_.front()->data().WriteUpload(next_);
    if (written) break;
    if (next_.offset() > 0 || nodes_.size() == 1) return written.error();
  }
  next_.set_offset(next_.offset() + next_.data().size());
  return {};
}

}  // namespace ramet::op
