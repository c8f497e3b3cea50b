#include "shim/husk/rpc/service.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "lib/base/fair_share.h"
#include "lib/base/frame.h"
#include "lib/rpc/tls.h"
#include "proto/husk.grpc.pb.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/base/validation.h"
#include "shim/husk/disk/uploads.h"
#include "shim/husk/node/control.h"
#include "shim/husk/rpc/authorize.h"
#include "shim/husk/rpc/comparer.h"
#include "shim/husk/rpc/relay.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;
using grpc::Status;
using grpc::StatusCode;

// For one namespace. Each call has a thread. A survey also reads every guest's memory map, or two
// whole Branches, and a piece of a blob takes some MiB.
constexpr size_t kMaxUserCalls = 8192;
constexpr size_t kMaxSurveys = 16;
constexpr size_t kMaxBlobCalls = 32;
constexpr auto kLongestWaitForTurn = 1min;

Status NotRunning() { return {StatusCode::NOT_FOUND, "the sandbox is not running on this node"}; }

Status Unavailable(const Error& error) { return {StatusCode::UNAVAILABLE, error.message}; }

// For the codes that HuskControl describes.
Status StatusOf(const Error& error) {
  switch (error.code) {
    case EINVAL:
      return {StatusCode::INVALID_ARGUMENT, error.message};
    case ENOENT:
      return {StatusCode::NOT_FOUND, error.message};
    case ENOSPC:
      return {StatusCode::RESOURCE_EXHAUSTED, error.message};
    case ESTALE:
      return {StatusCode::ABORTED, error.message};
    default:
      return {StatusCode::FAILED_PRECONDITION, error.message};
  }
}

Status OverShare(const Ref& ref) {
  return {StatusCode::RESOURCE_EXHAUSTED,
          Cat("namespace ", ref.ns(), " has its full share of the node's calls under way")};
}

// A user's request that has been sent to a guest's agent.
struct AgentCall {
  FairShare::Share share;
  std::shared_ptr<Guest> guest;
  std::shared_ptr<void> slot;
  Fd agent;
};

Result<AgentCall, Status> BeginCall(Node& node, FairShare& calls, const ServerContext& context,
                                    const CallRequest& request) {
  if (Status status = Authorize(context, Validate(request)); !status.ok()) return status;
  const std::shared_ptr<Guest> guest = node.Find(request.ref());
  if (!guest) return NotRunning();
  const FairShare::Share share = calls.TryTake(request.ref().ns());
  if (!share) return OverShare(request.ref());
  const Result<std::shared_ptr<void>> slot = guest->AdmitCall(request.request());
  if (!slot) return Status(StatusCode::RESOURCE_EXHAUSTED, slot.error().message);
  if (request.console()) return AgentCall{share, guest, *slot};
  Result<Fd> agent = guest->ConnectToAgent(request.has_wake() ? &request.wake() : nullptr);
  if (!agent) return Status(StatusCode::NOT_FOUND, ToFailure(agent.error()).message());
  const Result<> sent =
      SendFrame(agent->get(), request.request().SerializeAsString(), After(kFrameTimeout));
  if (!sent) return Unavailable(sent.error());
  return AgentCall{share, guest, *slot, *std::move(agent)};
}

Result<> ShowConsole(const Guest& guest, bool follow, const Caller& caller) {
  const auto [log, exit] = TRY(guest.OpenConsole());
  return RelayConsole(log, exit, follow, caller);
}

template <typename Reply>
Status Answer(Result<Reply> result, Reply& reply) {
  if (!result) return {StatusCode::INVALID_ARGUMENT, ToFailure(result.error()).message()};
  reply = *std::move(result);
  return Status::OK;
}

class Service final : public Husk::Service {
 public:
  Service(Node& node, Uploads& uploads) : node_(node), uploads_(uploads) {}

  Status Watch(ServerContext* context, const WatchRequest* request,
               grpc::ServerWriter<NodeUpdate>* writer) override {
    if (Status status = Authorize(*context); !status.ok()) return status;
    const auto write = [&](const NodeUpdate* update) {
      return update != nullptr ? writer->Write(*update) : !context->IsCancelled();
    };
    return StatusOf(control_.Stream(*request, write, kCancelInterval));
  }

  Status Capture(ServerContext* context, const CaptureRequest* request, ForkPoint* reply) override {
    return Forward(*context, &HuskControl::Capture, *request, *reply);
  }
  Status Release(ServerContext* context, const ReleaseRequest* request, Empty* reply) override {
    return Forward(*context, &HuskControl::Release, *request, *reply);
  }
  Status Start(ServerContext* context, const StartRequest* request, Vm* reply) override {
    return Forward(*context, &HuskControl::Start, *request, *reply);
  }
  Status SetPorts(ServerContext* context, const SetPortsRequest* request, Empty* reply) override {
    return Forward(*context, &HuskControl::SetPorts, *request, *reply);
  }
  Status SetEgress(ServerContext* context, const SetEgressRequest* request, Empty* reply) override {
    return Forward(*context, &HuskControl::SetEgress, *request, *reply);
  }
  Status SetCredentials(ServerContext* context, const SetCredentialsRequest* request,
                        Empty* reply) override {
    return Forward(*context, &HuskControl::SetCredentials, *request, *reply);
  }
  Status SetNetwork(ServerContext* context, const NetworkSettings* request, Empty* reply) override {
    return Forward(*context, &HuskControl::SetNetwork, *request, *reply);
  }
  Status SetFence(ServerContext* context, const SetFenceRequest* request, Empty* reply) override {
    return Forward(*context, &HuskControl::SetFence, *request, *reply);
  }
  Status Suspend(ServerContext* context, const SuspendRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::Suspend, *request, *reply);
  }
  Status Resume(ServerContext* context, const ResumeRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::Resume, *request, *reply);
  }
  Status Rollback(ServerContext* context, const RollbackRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::Rollback, *request, *reply);
  }
  Status Resize(ServerContext* context, const ResizeRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::Resize, *request, *reply);
  }
  Status Restart(ServerContext* context, const RestartRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::Restart, *request, *reply);
  }
  Status FetchVm(ServerContext* context, const FetchVmRequest* request, Attempt* reply) override {
    return Forward(*context, &HuskControl::FetchVm, *request, *reply);
  }
  Status Delete(ServerContext* context, const Ref* request, Empty* reply) override {
    return Forward(*context, &HuskControl::Delete, *request, *reply);
  }
  Status MakeBranch(ServerContext* context, const MakeBranchRequest* request,
                    Attempt* reply) override {
    return Forward(*context, &HuskControl::MakeBranch, *request, *reply);
  }
  Status PublishBranch(ServerContext* context, const PublishRequest* request,
                       Attempt* reply) override {
    return Forward(*context, &HuskControl::PublishBranch, *request, *reply);
  }
  Status DeleteBranch(ServerContext* context, const Ref* request, Empty* reply) override {
    return Forward(*context, &HuskControl::DeleteBranch, *request, *reply);
  }
  Status KeepPool(ServerContext* context, const KeepPoolRequest* request, Empty* reply) override {
    return Forward(*context, &HuskControl::KeepPool, *request, *reply);
  }
  Status DropTemplates(ServerContext* context, const DropTemplatesRequest* request,
                       Empty* reply) override {
    return Forward(*context, &HuskControl::DropTemplates, *request, *reply);
  }
  Status Retire(ServerContext* context, const Empty* request, Empty* reply) override {
    return Forward(*context, &HuskControl::Retire, *request, *reply);
  }

  Status Call(ServerContext* context, const CallRequest* request,
              grpc::ServerWriter<agent::Response>* writer) override {
    const AgentCall call = TRY(BeginCall(node_, calls_, *context, *request));
    const Caller caller{[&] { return context->IsCancelled(); },
                        [&](const agent::Response& response, bool last) {
                          if (last) writer->WriteLast(response, {});
                          return last || writer->Write(response);
                        }};
    const Result<> relayed =
        request->console() ? ShowConsole(*call.guest, request->request().logs().follow(), caller)
                           : RelayAgent(call.agent, caller, FirstAnswerTo(request->request()));
    return relayed ? Status::OK : Unavailable(relayed.error());
  }

  Status Converse(ServerContext* context,
                  grpc::ServerReaderWriter<agent::Response, CallRequest>* stream) override {
    if (Status status = Authorize(*context); !status.ok()) return status;
    CallRequest request;
    if (!stream->Read(&request) || request.console()) return Status::CANCELLED;
    const AgentCall call = TRY(BeginCall(node_, calls_, *context, request));
    const Caller caller{
        [&] { return context->IsCancelled(); },
        [&](const agent::Response& response, bool) { return stream->Write(response); }};
    husk::Converse(call.agent, caller, [&](agent::Request& next) {
      if (!stream->Read(&request)) return false;
      next.Swap(request.mutable_request());
      return true;
    });
    return Status::OK;
  }

  Status Measure(ServerContext* context, const Ref* ref, Footprint* reply) override {
    const Status status = Authorize(*context, Validate(*ref));
    if (!status.ok()) return status;
    return InTurn(surveys_, *ref, *reply, [&] { return node_.Measure(*ref); });
  }

  Status ListDecisions(ServerContext* context, const Ref* ref, Decisions* reply) override {
    if (Status status = Authorize(*context, Validate(*ref)); !status.ok()) return status;
    const std::shared_ptr<Guest> guest = node_.Find(*ref);
    if (!guest) return NotRunning();
    return InTurn(surveys_, *ref, *reply,
                  [&] { return Result<Decisions>(guest->ListDecisions()); });
  }

  Status ReadRecord(ServerContext* context, const ReadBlobRequest* request, Chunk* reply) override {
    if (Status status = Authorize(*context, Validate(request->ref()), Callers::kHusksToo);
        !status.ok()) {
      return status;
    }
    const Result<VmRecord> record = node_.DepartingRecord(request->ref(), request->digest());
    if (!record) return StatusOf(record.error());
    reply->set_data(record->SerializeAsString());
    return Status::OK;
  }

  Status DiffBranches(ServerContext* context, const DiffRequest* request,
                      Difference* reply) override {
    const Status status = Authorize(*context, Validate(request->ref()));
    if (!status.ok()) return status;
    return InTurn(surveys_, request->ref(), *reply,
                  [&] { return node_.branches().Diff(*request); });
  }

  Status ReadBlob(ServerContext* context, const ReadBlobRequest* request, Chunk* reply) override {
    const Status status = Authorize(*context, Validate(request->ref()), Callers::kHusksToo);
    if (!status.ok()) return status;
    return InTurn(blob_calls_, request->ref(), *reply,
                  [&] { return node_.deps().host.snapshots.ReadBlob(*request); });
  }

  Status WriteBlob(ServerContext* context, const WriteBlobRequest* request,
                   Wanted* reply) override {
    const Status status = Authorize(*context, Validate(request->ref()));
    if (!status.ok()) return status;
    return InTurn(blob_calls_, request->ref(), *reply,
                  [&] { return node_.branches().Write(*request); });
  }

  Status WriteUpload(ServerContext* context, const WriteUploadRequest* request, Empty*) override {
    if (Status status = Authorize(*context, Validate(*request)); !status.ok()) return status;
    const Result<> written = uploads_.Write(*request);
    return written ? Status::OK : StatusOf(written.error());
  }

  Status ReadUpload(ServerContext* context, const ReadUploadRequest* request,
                    Chunk* reply) override {
    if (Status status = Authorize(*context, Validate(request->ref())); !status.ok()) return status;
    Result<std::string> data = uploads_.Read(*request);
    if (!data) return StatusOf(data.error());
    reply->set_data(*std::move(data));
    return Status::OK;
  }

 private:
  Status InTurn(FairShare& turns, const Ref& ref, auto& reply, const auto& work) {
    const FairShare::Share call = calls_.TryTake(ref.ns());
    if (!call) return OverShare(ref);
    const Result<FairShare::Share> turn =
        turns.Await(ref.ns(), After(kLongestWaitForTurn), "calls");
    if (!turn) return {StatusCode::RESOURCE_EXHAUSTED, turn.error().message};
    return Answer(work(), reply);
  }

  template <typename Request, typename Reply>
  Status Forward(const ServerContext& context,
                 Result<Reply> (HuskControl::*method)(const Request&, const CallOptions&),
                 const Request& request, Reply& reply) {
    if (Status status = Authorize(context); !status.ok()) return status;
    CallOptions options;
    const auto& metadata = context.client_metadata();
    if (const auto session = metadata.find(kSessionMetadata); session != metadata.end()) {
      options.session.assign(session->second.begin(), session->second.end());
    }
    Result<Reply> result = (control_.*method)(request, options);
    if (!result) return StatusOf(result.error());
    reply = *std::move(result);
    return Status::OK;
  }

  Node& node_;
  Uploads& uploads_;
  NodeControl control_{node_};
  FairShare calls_{kMaxUserCalls};
  FairShare surveys_{kMaxSurveys};
  FairShare blob_calls_{kMaxBlobCalls};
};

}  // namespace

Result<> Serve(Node& node, Uploads& uploads, const std::string& address,
               const std::string& tls_directory, const std::function<Result<>()>& listening) {
  TRY(rpc::CheckTlsDirectory(tls_directory));
  Service service(node, uploads);
  const std::unique_ptr<grpc::Service> comparer = MakeComparer(node);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, rpc::ServerCredentials(tls_directory));
  builder.RegisterService(&service);
  builder.RegisterService(comparer.get());
  // The operator finds a dead node by pinging it.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
  // Enough idle threads that a call needn't wait for one to be made.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return Fail("can't serve at ", address, " with the certificate in ", tls_directory);
  TRY(listening());
  server->Wait();
  return {};
}

}  // namespace ramet::husk
