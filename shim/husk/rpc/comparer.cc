#include "shim/husk/rpc/comparer.h"

#include "lib/base/fair_share.h"
#include "proto/comparer.grpc.pb.h"
#include "shim/husk/changes/compare.h"
#include "shim/husk/rpc/authorize.h"
#include "shim/husk/rpc/relay.h"

namespace ramet::husk {
namespace {

// For one namespace. A comparison has a VM or a jail at any time, and a loan has a folder.
constexpr size_t kMaxComparisons = 4;
constexpr size_t kMaxLoans = 64;
constexpr size_t kMaxWaiting = 256;
constexpr auto kLongestWaitToCompare = std::chrono::minutes(10);
constexpr auto kLongestLoan = std::chrono::hours(2);

grpc::Status EndOf(const Result<>& result) {
  if (result) return grpc::Status::OK;
  const auto& [message, code] = result.error();
  return {code == kOutcomeUnknown ? grpc::UNAVAILABLE
          : code == ENOSPC        ? grpc::RESOURCE_EXHAUSTED
                                  : grpc::FAILED_PRECONDITION,
          Printable(message, 2048)};
}

class ComparerService final : public Comparer::Service {
 public:
  explicit ComparerService(Node& node) : node_(node) {}

  grpc::Status Compare(grpc::ServerContext* context,
                       grpc::ServerReaderWriter<changes::Event, CompareRequest>* stream) override {
    if (grpc::Status status = Authorize(*context); !status.ok()) return status;
    CompareRequest request;
    if (!stream->Read(&request)) return grpc::Status::CANCELLED;
    if (grpc::Status status = Authorize(*context, Validate(request)); !status.ok()) return status;
    const auto take = [&](const changes::Event& event) {
      CompareRequest consent;
      const bool heard = stream->Write(event) && (!event.has_staged() || stream->Read(&consent));
      return heard ? Result<>() : Fail("the caller has gone");
    };
    return InTurn(comparisons_, request.sides(0),
                  [&] { return husk::Compare(node_, request, take); });
  }

  grpc::Status Lend(grpc::ServerContext* context, const LendRequest* request,
                    grpc::ServerWriter<Loan>* writer) override {
    const Side& side = request->side();
    if (grpc::Status status = Authorize(*context, Validate(side)); !status.ok()) return status;
    const auto lend = [&](const Loan& loan) {
      writer->Write(loan);
      const Deadline end = After(kLongestLoan);
      while (!context->IsCancelled() && Clock::now() < end) Sleep(kCancelInterval);
    };
    return InTurn(loans_, side, [&] { return husk::Lend(node_, *request, lend).In(side.name()); });
  }

 private:
  grpc::Status InTurn(FairShare& turns, const Side& side, const std::function<Result<>()>& work) {
    const std::string& ns = side.ref().ns();
    const FairShare::Share waiting = waiting_.TryTake(ns);
    const Result<FairShare::Share> turn =
        turns.Await(ns, After(kLongestWaitToCompare * (waiting ? 1 : 0)), "diffs and merges");
    return turn ? EndOf(work()) : grpc::Status(grpc::RESOURCE_EXHAUSTED, turn.error().message);
  }

  Node& node_;
  FairShare waiting_{kMaxWaiting};
  FairShare comparisons_{kMaxComparisons};
  FairShare loans_{kMaxLoans};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeComparer(Node& node) {
  return std::make_unique<ComparerService>(node);
}

}  // namespace ramet::husk
