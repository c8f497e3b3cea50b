// The gateway's calls about Branches, for export, import and diff.

#include <httplib.h>

#include "lib/http/connect.h"
#include "operator/gateway/exchange.h"

namespace ramet::op {
namespace {

using Reply = Parsed<std::string>;

// A place in a blob.
struct BlobPart {
  std::string digest;
  uint64_t offset = 0;
};

Parsed<BranchPtr> Authorize(const Exchange& exchange, const char* uid_header,
                            const char* token_header) {
  const World& world = exchange.world;
  const std::string uid = exchange.Header(uid_header);
  BranchPtr branch = world.cluster.BranchWithUid(uid);
  if (!branch || branch->deleting) {
    return Refusal{"not_found", Cat("Branch ", Printable(uid, 64), " was not found")};
  }
  if (!world.tokens.Opens(*branch, exchange.Header(token_header))) {
    Audit("refuse", Branch::kKind, *branch, exchange.Caller());
    return Refusal{"unauthenticated", Cat(token_header, " must have this Branch's token")};
  }
  return branch;
}

template <typename T>
Result<T, Refusal> Refusing(Result<T> result) {
  if (result) return *std::move(result);
  return RefusalOf(result.error());
}

Reply Read(const World& world, const Branch& branch, const BlobPart& place) {
  const std::vector<NodePtr> nodes = world.nodes.Serving(branch.uid);
  if (nodes.empty()) return Refusal{"unavailable", Cat("no node has Branch ", branch.name, " now")};
  husk::ReadBlobRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_digest(Printable(place.digest, 80));
  request.set_offset(place.offset);
  return TRY(Refusing(nodes.front()->ReadBlob(request))).data();
}

Reply Write(const World& world, const Branch& branch, const BlobPart& place, std::string data) {
  const NodePtr node = world.nodes.Holding(branch.uid);
  if (!node || !branch.spec.source.upload) {
    return Refusal{"unavailable", Cat("no node is waiting for Branch ", branch.name)};
  }
  husk::WriteBlobRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_digest(Printable(place.digest, 80));
  request.set_offset(place.offset);
  request.set_data(std::move(data));
  const husk::Wanted wanted = TRY(Refusing(node->WriteBlob(request)));
  if (!wanted.has_blob()) return std::string("{}");
  return Cat(R"({"digest":")", wanted.blob().digest(), R"(","size":)", wanted.blob().size(),
             R"(,"offset":)", wanted.offset(), "}");
}

Reply Diff(const World& world, const Branch& branch, const Branch& other) {
  husk::DiffRequest request;
  *request.mutable_ref() = RefOf(branch);
  request.set_other(other.uid);
  *request.mutable_keys() = world.keys.Find(branch.ns);
  for (const NodePtr& node : world.nodes.Serving(branch.uid)) {
    if (!node->FindBranch(other.uid)) continue;
    const husk::Difference difference = TRY(Refusing(node->Diff(request)));
    return Cat(R"({"memoryBytes":)", difference.memory_bytes(), R"(,"diskBytes":)",
               difference.disk_bytes(), "}");
  }
  return Refusal{"unavailable", "no node has both Branches, so their contents can't be compared"};
}

}  // namespace

Parsed<> ServeBranch(const Exchange& exchange) {
  const World& world = exchange.world;
  const BranchPtr branch = TRY(Authorize(exchange, http::kBranchHeader, http::kTokenHeader));
  std::string data = TRY(exchange.ReadBody());
  const std::string method = exchange.Method();
  if (method == "Diff") {
    const BranchPtr other =
        TRY(Authorize(exchange, http::kOtherBranchHeader, http::kOtherTokenHeader));
    exchange.Reply(TRY(Diff(world, *branch, *other)));
    return {};
  }
  if (method != "Read" && method != "Write") return Unimplemented(Printable(method, 64));

  const BlobPart place{exchange.Header(http::kDigestHeader),
                       exchange.request.get_header_value_u64(http::kOffsetHeader)};
  Details details = exchange.Caller();
  details.insert({{"digest", place.digest}, {"offset", Cat(place.offset)}});
  Audit(method == "Read" ? "export" : "import", Branch::kKind, *branch, details);
  if (method == "Read") {
    exchange.response.set_content(TRY(Read(world, *branch, place)), "application/octet-stream");
  } else {
    exchange.Reply(TRY(Write(world, *branch, place, std::move(data))));
  }
  return {};
}

}  // namespace ramet::op
