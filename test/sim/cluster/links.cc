#include "test/sim/cluster/links.h"

#include <nlohmann/json.hpp>

namespace ramet::sim {
namespace {

using namespace std::chrono_literals;

Error BrokenConnection() { return {"the connection broke", ECONNRESET}; }

void AwaitWatch(Simulation& sim, LinkState& state, std::string_view watch) {
  if (sim.OneIn(2)) Sleep(sim.Latency(1ms));
  if (const auto stuck = state.watch_stuck_until.find(watch);
      stuck != state.watch_stuck_until.end()) {
    Sleep(stuck->second - Clock::now());
  }
}

class ApiLink final : public kube::Backend {
 public:
  ApiLink(Simulation& sim, ApiServer& server, Process& process, LinkState& state)
      : sim_(sim), server_(server), process_(process), state_(state) {}

  Result<kube::Json> Call(kube::Verb verb, const kube::Ref& ref, kube::Json body,
                          const std::stop_token& stop) override {
    TRY(CheckUp());
    // Faults would mostly be spent on these, which are many and decide little.
    if (ref.resource == kube::kLeases || ref.resource == kube::kEvents) {
      return server_.Call(verb, ref, std::move(body), stop);
    }
    sim_.Reach(Site::kOperatorStep);
    const Delivery delivery = sim_.Reach(Site::kApiCall);
    if (delivery.request_lost) return BrokenConnection();
    const Clock::duration delay = sim_.Latency(2ms) + delivery.request_delay;
    if (delivery.reply_lost) {
      sim_.scheduler().Spawn(process_, [=, this, body = std::move(body)] {
        Sleep(delay);
        (void)server_.Call(verb, ref, body, {});
      });
      return BrokenConnection();
    }
    Sleep(delay);
    Result<kube::Json> reply = server_.Call(verb, ref, std::move(body), stop);
    Sleep(sim_.Latency(1ms) + delivery.reply_delay);
    sim_.Reach(Site::kOperatorStep);
    return reply;
  }

  Result<std::string> List(const kube::Selector& selector, const kube::ListVisitor& visit,
                           const std::stop_token& stop) override {
    TRY(CheckUp());
    Result<std::string> version = server_.List(selector, visit, stop);
    Sleep(sim_.Latency(2ms));
    return version;
  }

  Result<> Watch(const kube::Selector& selector, const std::string& version,
                 const kube::WatchVisitor& visit, const std::stop_token& stop) override {
    TRY(CheckUp());
    const auto late = [&](std::string_view type, const kube::Json& object) {
      AwaitWatch(sim_, state_, selector.resource.plural);
      visit(type, object);
    };
    return server_.Watch(selector, version, late, stop);
  }

 private:
  Result<> CheckUp() const {
    if (Clock::now() >= state_.api_down_until) return {};
    // As a connection that times out.
    Sleep(std::min<Clock::duration>(state_.api_down_until - Clock::now(), 5s));
    return BrokenConnection();
  }

  Simulation& sim_;
  ApiServer& server_;
  Process& process_;
  LinkState& state_;
};

class HuskLink final : public husk::HuskControl {
 public:
  HuskLink(Simulation& sim, Machine& machine, LinkState& state)
      : sim_(sim), machine_(machine), state_(state) {}

  Error Watch(const husk::WatchRequest& request,
              const std::function<void(const husk::NodeUpdate&)>& take,
              const std::stop_token& stop) override {
    Machine::Husk* const husk = machine_.husk();
    if (husk == nullptr) return Refused();
    const auto updates = std::make_shared<std::deque<husk::NodeUpdate>>();
    std::stop_source hang_up;
    sim_.scheduler().Spawn(husk->process,
                           [=, this, &caller = sim_.scheduler().process()]() mutable {
                             const auto send = [&](const husk::NodeUpdate& update) {
                               updates->push_back(update);
                               machine_.changed().NotifyAll();
                               if (caller.killed) hang_up.request_stop();
                             };
                             husk->control->Watch(request, send, hang_up.get_token());
                           });
    const auto broken = [&, connection = state_.husk_connection] {
      return husk->process.killed || state_.husk_connection != connection;
    };
    while (Await(
               kNoDeadline, [&] { return !updates->empty() || broken(); }, stop) &&
           !broken()) {
      AwaitWatch(sim_, state_, kHuskWatches);
      take(updates->front());
      updates->pop_front();
    }
    hang_up.request_stop();
    return BrokenConnection();
  }

#define RAMET_FORWARD(Method, Request, Reply)                                                \
  Result<husk::Reply> Method(const husk::Request& request, const husk::CallOptions& options) \
      override {                                                                             \
    return Call(Cat(#Method " ", Subject(request)), &HuskControl::Method, request, options); \
  }
  RAMET_FORWARD(Capture, CaptureRequest, ForkPoint)
  RAMET_FORWARD(Release, ReleaseRequest, Empty)
  RAMET_FORWARD(Start, StartRequest, Vm)
  RAMET_FORWARD(SetPorts, SetPortsRequest, Empty)
  RAMET_FORWARD(SetEgress, SetEgressRequest, Empty)
  RAMET_FORWARD(SetCredentials, SetCredentialsRequest, Empty)
  RAMET_FORWARD(SetNetwork, NetworkSettings, Empty)
  RAMET_FORWARD(SetFence, SetFenceRequest, Empty)
  RAMET_FORWARD(Suspend, SuspendRequest, Attempt)
  RAMET_FORWARD(Resume, ResumeRequest, Attempt)
  RAMET_FORWARD(Rollback, RollbackRequest, Attempt)
  RAMET_FORWARD(Resize, ResizeRequest, Attempt)
  RAMET_FORWARD(Restart, RestartRequest, Attempt)
  RAMET_FORWARD(FetchVm, FetchVmRequest, Attempt)
  RAMET_FORWARD(Delete, Ref, Empty)
  RAMET_FORWARD(MakeBranch, MakeBranchRequest, Attempt)
  RAMET_FORWARD(PublishBranch, PublishRequest, Attempt)
  RAMET_FORWARD(DeleteBranch, Ref, Empty)
  RAMET_FORWARD(KeepPool, KeepPoolRequest, Empty)
  RAMET_FORWARD(DropTemplates, DropTemplatesRequest, Empty)
  RAMET_FORWARD(Retire, Empty, Empty)
#undef RAMET_FORWARD

 private:
  static std::string Subject(const husk::Ref& ref) { return ref.id(); }
  static std::string Subject(const auto& request) {
    if constexpr (requires { request.token(); })
      return Cat(request.start().ref().id(), " ", request.token());
    if constexpr (requires { request.ref(); }) return request.ref().id();
    return "";
  }

  template <typename Reply>
  static std::string Describe(const Result<Reply>& reply) {
    if (!reply) return reply.error().message;
    if constexpr (requires { reply->failure(); }) {
      if (reply->has_failure()) return reply->failure().message();
    }
    return "ok";
  }

  Error Refused() const { return {Cat("node ", machine_.name(), " refuses"), ECONNREFUSED}; }

  bool Await(Deadline deadline, const std::function<bool()>& ready,
             const std::stop_token& stop = {}) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    return machine_.changed().WaitUntil(lock, deadline, ready, stop);
  }

  template <typename Request, typename Reply>
  Result<Reply> Call(const std::string& label,
                     Result<Reply> (HuskControl::*method)(const Request&, const husk::CallOptions&),
                     const Request& request, const husk::CallOptions& options) {
    sim_.Reach(Site::kOperatorStep);
    sim_.Trace("calls ", machine_.name(), ": ", label);
    const Delivery delivery = sim_.Reach(Site::kHuskCall);
    Machine::Husk* const husk = machine_.husk();
    if (husk == nullptr || delivery.request_lost) {
      Sleep(sim_.Latency(1ms));
      return Refused();
    }
    const auto reply = std::make_shared<std::optional<Result<Reply>>>();
    sim_.scheduler().Spawn(husk->process, [=, this] {
      Sleep(sim_.Latency(1ms) + delivery.request_delay);
      sim_.scheduler().label() = label;
      Result<Reply> result = (husk->control->*method)(request, options);
      if (sim_.tracing()) sim_.Trace(label, ": ", Describe(result));
      Sleep(sim_.Latency(1ms) + delivery.reply_delay);
      *reply = std::move(result);
      machine_.changed().NotifyAll();
    });
    const Deadline deadline = delivery.reply_lost ? After(sim_.Latency(2ms)) : options.deadline;
    Await(deadline, [&] { return reply->has_value() || husk->process.killed; });
    sim_.Reach(Site::kOperatorStep);
    if (!reply->has_value() || delivery.reply_lost) return BrokenConnection();
    return **std::move(reply);
  }

  Simulation& sim_;
  Machine& machine_;
  LinkState& state_;
};

}  // namespace

std::shared_ptr<kube::Backend> LinkToApiServer(Simulation& sim, ApiServer& server, Process& process,
                                               LinkState& state) {
  return std::make_shared<ApiLink>(sim, server, process, state);
}

std::shared_ptr<husk::HuskControl> LinkToHusk(Simulation& sim, Machine& machine, LinkState& state) {
  return std::make_shared<HuskLink>(sim, machine, state);
}

}  // namespace ramet::sim
