// ramet-stand-in KUBECONFIG TLS_DIRECTORY HOST FIRST END
//
// The husks of the nodes stand-in-FIRST up to END. They run nothing and say that all runs, for
// measuring the operator alone.

#include <grpcpp/server_builder.h>
#include <unistd.h>

#include "lib/base/text.h"
#include "lib/rpc/tls.h"
#include "proto/husk.grpc.pb.h"
#include "shim/husk/base/broadcaster.h"
#include "shim/husk/rpc/announce.h"

namespace ramet::husk {
namespace {

constexpr uint32_t kFirstPort = 20000;
constexpr int kGuestsOnANode = 50;
constexpr int64_t kGuestBytes = int64_t{512} << 20;

class StandIn final : public Husk::Service {
 public:
  StandIn() { TakeRoom(0); }

  grpc::Status Watch(grpc::ServerContext* context, const WatchRequest* /*request*/,
                     grpc::ServerWriter<NodeUpdate>* writer) override {
    for (Broadcaster::Watcher watcher(broadcaster_); !context->IsCancelled();) {
      if (const auto update = watcher.Next(After(std::chrono::seconds(1)))) writer->Write(*update);
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status Start(grpc::ServerContext* /*context*/, const StartRequest* request,
                     Vm* vm) override {
    if (!TakeRoom(1)) return {grpc::StatusCode::RESOURCE_EXHAUSTED, "no room"};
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
  bool TakeRoom(int guests) {
    const std::scoped_lock lock(mutex_);
    if (guests > free_) return false;
    free_ -= guests;
    NodeCapacity room;
    room.set_bytes(free_ * kGuestBytes);
    room.set_overcommit(1);
    room.set_revision(Revision_MAX);
    broadcaster_.SetRoom(room);
    return true;
  }

  Broadcaster broadcaster_;
  std::mutex mutex_;  // Guards the next.
  int free_ = kGuestsOnANode;
};

// It lasts as long as the process.
bool Serve(const char* kubeconfig, const char* tls_directory, const char* host, uint32_t number) {
  const std::string address = Cat(host, ":", kFirstPort + number);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, rpc::ServerCredentials(tls_directory));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  if (builder.RegisterService(new StandIn).BuildAndStart().release() == nullptr) return false;
  auto announcer = Announcer::Start({.kubeconfig = kubeconfig,
                                     .lease_namespace = "ramet-system",
                                     .node_name = Cat("stand-in-", number),
                                     .address = address,
                                     .problem = [] { return ""; },
                                     .warning = [] { return ""; },
                                     .on_renewed = [](Clock::time_point) {}});
  return announcer && announcer->release() != nullptr;
}

}  // namespace
}  // namespace ramet::husk

int main(int argc, char** argv) {
  if (argc != 6) return EXIT_FAILURE;
  const uint32_t end = ramet::ParseDecimal(argv[5]).value_or(0);
  for (uint32_t number = ramet::ParseDecimal(argv[4]).value_or(0); number < end; ++number) {
    if (!ramet::husk::Serve(argv[1], argv[2], argv[3], number)) return EXIT_FAILURE;
  }
  pause();
}
