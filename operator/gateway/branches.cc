#include "operator/gateway/branches.h"

#include "lib/http/connect.h"

namespace ramet::op {
namespace {

using Reply = Result<std::string, Refusal>;

Result<BranchPtr, Refusal> Authorize(const World& world, const std::string& uid,
                                     const std::string& token) {
  BranchPtr branch = world.cluster.BranchWithUid(uid);
  if (!branch || branch->deleting) {
    return Refusal{"not_found", Cat("Branch ", Printable(uid, 64), " was not found")};
  }
  if (!world.tokens.Opens(*branch, token)) {
    return Refusal{"unauthenticated", Cat(http::kTokenHeader, " must have this Branch's token")};
  }
  return branch;
}

template <typename T>
Result<T, Refusal> Refusing(Result<T> result) {
  if (result) return *std::move(result);
  const Error& error = result.error();
  return Refusal{error.code == EINVAL ? "invalid_argument" : "unavailable", error.message};
}

Reply Read(const World& world, const Branch& branch, const BranchCall& call) {
  const std::vector<NodePtr> nodes = world.nodes.Serving(branch.uid);
  if (nodes.empty()) return Refusal{"unavailable", Cat("no node has Branch ", branch.name, " now")};
  husk::ReadBlobRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_digest(Printable(call.digest, 80));
  request.set_offset(call.offset);
  return TRY(Refusing(nodes.front()->ReadBlob(request))).data();
}

Reply Write(const World& world, const Branch& branch, const BranchCall& call, std::string data) {
  const NodePtr node = world.nodes.Holding(branch.uid);
  if (!node || !branch.spec.source.upload) {
    return Refusal{"unavailable", Cat("no node is waiting for Branch ", branch.name)};
  }
  husk::WriteBlobRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_digest(Printable(call.digest, 80));
  request.set_offset(call.offset);
  request.set_data(std::move(data));
  const husk::Wanted wanted = TRY(Refusing(node->WriteBlob(request)));
  if (!wanted.has_blob()) return std::string("{}");
  return Cat(R"({"digest":")", wanted.blob().digest(), R"(","size":)", wanted.blob().size(),
             R"(,"offset":)", wanted.offset(), "}");
}

Reply Diff(const World& world, const Branch& branch, const BranchCall& call) {
  const BranchPtr other = TRY(Authorize(world, call.other_uid, call.other_token));
  husk::DiffRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_other(other->uid);
  *request.mutable_keys() = world.keys.Find(branch.ns);
  for (const NodePtr& node : world.nodes.Serving(branch.uid)) {
    if (!node->FindBranch(other->uid)) continue;
    const husk::Difference difference = TRY(Refusing(node->Diff(request)));
    return Cat(R"({"memoryBytes":)", difference.memory_bytes(), R"(,"diskBytes":)",
               difference.disk_bytes(), "}");
  }
  return Refusal{"unavailable", "no node has both Branches, so their contents can't be compared"};
}

}  // namespace

Reply AnswerBranchCall(const World& world, const BranchCall& call,
                       const std::function<Reply()>& body) {
  const BranchPtr branch = TRY(Authorize(world, call.uid, call.token));
  std::string data = TRY(body());
  if (call.method == "Read") return Read(world, *branch, call);
  if (call.method == "Write") return Write(world, *branch, call, std::move(data));
  if (call.method == "Diff") return Diff(world, *branch, call);
  return Refusal{"unimplemented", Cat(Printable(call.method, 64), " is not implemented")};
}

}  // namespace ramet::op
