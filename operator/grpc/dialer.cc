#include "operator/grpc/dialer.h"

#include <grpcpp/channel.h>

#include "lib/rpc/tls.h"
#include "proto/comparer.grpc.pb.h"
#include "proto/husk.grpc.pb.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;
using Stub = husk::Husk::Stub;

Error ErrorOf(const grpc::Status& status, std::string_view node) {
  Error error = Fail("node ", node, ": ", Printable(status.error_message()));
  if (status.error_code() == grpc::INVALID_ARGUMENT) error.code = EINVAL;
  if (status.error_code() == grpc::NOT_FOUND) error.code = ENOENT;
  if (status.error_code() == grpc::RESOURCE_EXHAUSTED) error.code = ENOSPC;
  if (status.error_code() == grpc::FAILED_PRECONDITION) error.code = EIO;
  return error;
}

Error ComparerError(const grpc::Status& status, std::string_view node) {
  if (status.error_code() != grpc::UNIMPLEMENTED) return ErrorOf(status, node);
  return {Cat("the husk of node ", node, " is too old for diffs and merges; upgrade it"), ENOSYS};
}

// Its call stays open until it is destroyed.
struct OpenLoan {
  ~OpenLoan() {
    context.TryCancel();
    if (reader) (void)reader->Finish();
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<husk::Loan>> reader;
  husk::Loan loan;
};

// gRPC's blocking reader has no timeout, so this drives one operation at a time on its own queue.
class StreamingCall final : public AgentCall {
 public:
  StreamingCall(std::shared_ptr<Stub> stub, std::string node, const husk::CallRequest& request)
      : stub_(std::move(stub)),
        node_(std::move(node)),
        reader_(stub_->AsyncCall(&context_, request, &queue_, this)) {}

  ~StreamingCall() override {
    context_.TryCancel();
    while (Next(After(1s))) {
    }
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
    }
  }

  Result<std::optional<agent::Response>> Next(Deadline deadline) override {
    const auto until = ToWallTime(deadline);
    while (doing_ != Doing::kEnded) {
      if (doing_ == Doing::kNothing) {
        reader_->Read(&response_, this);
        doing_ = Doing::kRead;
      }
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::TIMEOUT) {
        return std::optional<agent::Response>();
      }
      const Doing done = std::exchange(doing_, Doing::kNothing);
      if (done == Doing::kFinish) {
        doing_ = Doing::kEnded;
      } else if (!ok) {
        reader_->Finish(&status_, this);
        doing_ = Doing::kFinish;
      } else if (done == Doing::kRead) {
        return std::optional(std::exchange(response_, {}));
      }
    }
    return status_.ok() ? Fail("the guest's agent ended its answer early")
                        : ErrorOf(status_, node_);
  }

 private:
  enum class Doing { kStart, kNothing, kRead, kFinish, kEnded };

  const std::shared_ptr<Stub> stub_;
  const std::string node_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientAsyncReader<agent::Response>> reader_;
  Doing doing_ = Doing::kStart;
  agent::Response response_;
  grpc::Status status_;
};

class TwoWayCall final : public AgentStream {
 public:
  TwoWayCall(std::shared_ptr<Stub> stub, std::string node, const husk::CallRequest& request,
             Deadline deadline)
      : stub_(std::move(stub)), node_(std::move(node)) {
    context_.set_deadline(ToWallTime(deadline));
    stream_ = stub_->Converse(&context_);
    stream_->Write(request);
  }

  ~TwoWayCall() override {
    context_.TryCancel();
    while (Next()) {
    }
  }

  bool Send(agent::Piece piece) override {
    husk::CallRequest request;
    *request.mutable_request()->mutable_piece() = std::move(piece);
    return stream_->Write(request);
  }

  Result<agent::Response> Next() override {
    if (agent::Response response; !status_ && stream_->Read(&response)) return response;
    if (!status_) status_ = stream_->Finish();
    return ErrorOf(*status_, node_);
  }

  void Cancel() override { context_.TryCancel(); }

 private:
  const std::shared_ptr<Stub> stub_;
  const std::string node_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<husk::CallRequest, agent::Response>> stream_;
  std::optional<grpc::Status> status_;
};

class GrpcHusk final : public husk::HuskControl, public HuskData {
 public:
  GrpcHusk(std::string node, std::shared_ptr<grpc::Channel> channel)
      : node_(std::move(node)),
        channel_(std::move(channel)),
        stub_(husk::Husk::NewStub(channel_)) {}

  Error Watch(const husk::WatchRequest& request,
              const std::function<void(const husk::NodeUpdate&)>& take,
              const std::stop_token& stop) override {
    // While nobody waits for it, gRPC takes 5 s over each step of a handshake.
    channel_->WaitForConnected(ToWallTime(After(1s)));
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const auto reader = stub_->Watch(&context, request);
    for (husk::NodeUpdate update; reader->Read(&update);) take(update);
    return ErrorOf(reader->Finish(), node_);
  }

  Result<husk::ForkPoint> Capture(const husk::CaptureRequest& request,
                                  const husk::CallOptions& options) override {
    return Unary(&Stub::Capture, request, options);
  }
  Result<husk::Empty> Release(const husk::ReleaseRequest& request,
                              const husk::CallOptions& options) override {
    return Unary(&Stub::Release, request, options);
  }
  Result<husk::Vm> Start(const husk::StartRequest& request,
                         const husk::CallOptions& options) override {
    return Unary(&Stub::Start, request, options);
  }
  Result<husk::Empty> SetPorts(const husk::SetPortsRequest& request,
                               const husk::CallOptions& options) override {
    return Unary(&Stub::SetPorts, request, options);
  }
  Result<husk::Empty> SetEgress(const husk::SetEgressRequest& request,
                                const husk::CallOptions& options) override {
    return Unary(&Stub::SetEgress, request, options);
  }
  Result<husk::Empty> SetCredentials(const husk::SetCredentialsRequest& request,
                                     const husk::CallOptions& options) override {
    return Unary(&Stub::SetCredentials, request, options);
  }
  Result<husk::Empty> SetNetwork(const husk::NetworkSettings& request,
                                 const husk::CallOptions& options) override {
    return Unary(&Stub::SetNetwork, request, options);
  }
  Result<husk::Empty> SetFence(const husk::SetFenceRequest& request,
                               const husk::CallOptions& options) override {
    return Unary(&Stub::SetFence, request, options);
  }
  Result<husk::Attempt> Suspend(const husk::SuspendRequest& request,
                                const husk::CallOptions& options) override {
    return Unary(&Stub::Suspend, request, options);
  }
  Result<husk::Attempt> Resume(const husk::ResumeRequest& request,
                               const husk::CallOptions& options) override {
    return Unary(&Stub::Resume, request, options);
  }
  Result<husk::Attempt> Rollback(const husk::RollbackRequest& request,
                                 const husk::CallOptions& options) override {
    return Unary(&Stub::Rollback, request, options);
  }
  Result<husk::Attempt> Resize(const husk::ResizeRequest& request,
                               const husk::CallOptions& options) override {
    return Unary(&Stub::Resize, request, options);
  }
  Result<husk::Attempt> Restart(const husk::RestartRequest& request,
                                const husk::CallOptions& options) override {
    return Unary(&Stub::Restart, request, options);
  }
  Result<husk::Attempt> FetchVm(const husk::FetchVmRequest& request,
                                const husk::CallOptions& options) override {
    return Unary(&Stub::FetchVm, request, options);
  }
  Result<husk::Empty> Delete(const husk::Ref& ref, const husk::CallOptions& options) override {
    return Unary(&Stub::Delete, ref, options);
  }
  Result<husk::Attempt> MakeBranch(const husk::MakeBranchRequest& request,
                                   const husk::CallOptions& options) override {
    return Unary(&Stub::MakeBranch, request, options);
  }
  Result<husk::Attempt> PublishBranch(const husk::PublishRequest& request,
                                      const husk::CallOptions& options) override {
    return Unary(&Stub::PublishBranch, request, options);
  }
  Result<husk::Empty> DeleteBranch(const husk::Ref& ref,
                                   const husk::CallOptions& options) override {
    return Unary(&Stub::DeleteBranch, ref, options);
  }
  Result<husk::Empty> KeepPool(const husk::KeepPoolRequest& request,
                               const husk::CallOptions& options) override {
    return Unary(&Stub::KeepPool, request, options);
  }
  Result<husk::Empty> DropTemplates(const husk::DropTemplatesRequest& request,
                                    const husk::CallOptions& options) override {
    return Unary(&Stub::DropTemplates, request, options);
  }
  Result<husk::Empty> Retire(const husk::Empty& request,
                             const husk::CallOptions& options) override {
    return Unary(&Stub::Retire, request, options);
  }

  std::unique_ptr<AgentCall> Call(const husk::CallRequest& request) override {
    return std::make_unique<StreamingCall>(stub_, node_, request);
  }
  std::unique_ptr<AgentStream> Converse(const husk::CallRequest& request,
                                        Deadline deadline) override {
    return std::make_unique<TwoWayCall>(stub_, node_, request, deadline);
  }
  Result<husk::Footprint> Measure(const husk::Ref& ref) override {
    return Unary(&Stub::Measure, ref, {After(kLongCallTimeout)});
  }
  Result<husk::Decisions> ListDecisions(const husk::Ref& ref) override {
    return Unary(&Stub::ListDecisions, ref, {After(kShortCallTimeout)});
  }
  Result<husk::Difference> Diff(const husk::DiffRequest& request) override {
    return Unary(&Stub::DiffBranches, request, {After(kLongCallTimeout)});
  }
  Result<husk::Chunk> ReadBlob(const husk::ReadBlobRequest& request) override {
    return Unary(&Stub::ReadBlob, request, {After(kShortCallTimeout)});
  }
  Result<husk::Wanted> WriteBlob(const husk::WriteBlobRequest& request) override {
    return Unary(&Stub::WriteBlob, request, {After(kLongCallTimeout)});
  }
  Result<husk::Empty> WriteUpload(const husk::WriteUploadRequest& request) override {
    return Unary(&Stub::WriteUpload, request, {After(kLongCallTimeout)});
  }
  Result<husk::Chunk> ReadUpload(const husk::ReadUploadRequest& request) override {
    return Unary(&Stub::ReadUpload, request, {After(kShortCallTimeout)});
  }

  Result<> Compare(const husk::CompareRequest& request,
                   const std::function<bool(const changes::Event&)>& take) override {
    grpc::ClientContext context;
    context.set_deadline(ToWallTime(After(kLongCallTimeout)));
    const auto stream = husk::Comparer::Stub(channel_).Compare(&context);
    stream->Write(request);
    for (changes::Event event; stream->Read(&event);) {
      if (!take(event)) {
        context.TryCancel();
      } else if (event.has_staged()) {
        stream->Write({});
      }
    }
    const grpc::Status status = stream->Finish();
    return status.ok() ? Result<>() : ComparerError(status, node_);
  }
  Result<std::shared_ptr<const husk::Loan>> Lend(const husk::LendRequest& request) override {
    const auto open = std::make_shared<OpenLoan>();
    open->context.set_deadline(ToWallTime(After(kLongCallTimeout)));
    open->reader = husk::Comparer::Stub(channel_).Lend(&open->context, request);
    if (!open->reader->Read(&open->loan)) {
      return ComparerError(std::exchange(open->reader, nullptr)->Finish(), node_);
    }
    return std::shared_ptr<const husk::Loan>(open, &open->loan);
  }

 private:
  template <typename Request, typename Reply>
  Result<Reply> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                      const Request& request, const husk::CallOptions& options) {
    grpc::ClientContext context;
    context.set_deadline(ToWallTime(options.deadline));
    if (!options.session.empty()) context.AddMetadata(husk::kSessionMetadata, options.session);
    Reply reply;
    const grpc::Status status = (*stub_.*method)(&context, request, &reply);
    if (!status.ok()) return ErrorOf(status, node_);
    return reply;
  }

  const std::string node_;
  const std::shared_ptr<grpc::Channel> channel_;
  const std::shared_ptr<Stub> stub_;
};

}  // namespace

Dialer GrpcDialer(const std::string& tls_directory) {
  return [tls_directory](const std::string& node, const std::string& address) {
    const auto husk = std::make_shared<GrpcHusk>(node, rpc::DialHusk(address, tls_directory));
    return HuskConnection{.control = husk, .data = husk};
  };
}

}  // namespace ramet::op
