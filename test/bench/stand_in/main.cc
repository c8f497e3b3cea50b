// ramet-stand-in KUBECONFIG TLS_DIRECTORY ADDRESS
//
// A husk that runs nothing and says that all runs, for measuring the operator alone.

#include <grpcpp/server_builder.h>

#include "lib/rpc/tls.h"
#include "proto/husk.grpc.pb.h"
#include "shim/husk/base/broadcaster.h"
#include "shim/husk/rpc/announce.h"

namespace ramet::husk {
namespace {

class StandIn final : public Husk::Service {
 public:
  StandIn() {
    NodeCapacity room;
    room.set_bytes(int64_t{1} << 50);
    broadcaster_.SetRoom(room);
  }

  grpc::Status Watch(grpc::ServerContext* context, const WatchRequest* /*request*/,
                     grpc::ServerWriter<NodeUpdate>* writer) override {
    for (Broadcaster::Watcher watcher(broadcaster_); !context->IsCancelled();) {
      if (const auto update = watcher.Next(After(std::chrono::seconds(1)))) writer->Write(*update);
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status Start(grpc::ServerContext* /*context*/, const StartRequest* request,
                     Vm* vm) override {
    *vm->mutable_ref() = request->ref();
    *vm->mutable_shape() = request->image().shape();
    vm->set_state(Vm::RUNNING);
    // As much as a real one reports.
    vm->set_address("100.127.0.2");
    vm->set_image_digest("sha256:" + std::string(64, '0'));
    vm->mutable_timings()->set_total_us(1);
    for (int i = 0; i < 9; ++i) vm->mutable_identity()->add_applied(Cat("some-step-", i));
    broadcaster_.Put(*vm);
    return grpc::Status::OK;
  }

  grpc::Status SetNetwork(grpc::ServerContext* /*context*/, const NetworkSettings* /*request*/,
                          Empty* /*reply*/) override {
    return grpc::Status::OK;
  }

 private:
  Broadcaster broadcaster_;
};

}  // namespace
}  // namespace ramet::husk

int main(int argc, char** argv) {
  if (argc != 4) return EXIT_FAILURE;
  ramet::husk::StandIn service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(argv[3], ramet::rpc::ServerCredentials(argv[2]));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  const auto server = builder.RegisterService(&service).BuildAndStart();
  const auto announcer =
      ramet::husk::Announcer::Start({.kubeconfig = argv[1],
                                     .lease_namespace = "ramet-system",
                                     .node_name = "stand-in",
                                     .address = argv[3],
                                     .problem = [] { return ""; },
                                     .warning = [] { return ""; },
                                     .on_renewed = [](ramet::Clock::time_point) {}});
  if (!server || !announcer) return EXIT_FAILURE;
  server->Wait();
}
