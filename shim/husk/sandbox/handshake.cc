#include "shim/husk/sandbox/handshake.h"

#include <algorithm>
#include <array>

#include "shim/husk/base/failure.h"

namespace ramet::husk {
namespace {

// The agent keeps the time for hooks and probes itself, and explains a timeout better.
constexpr auto kReadyGrace = std::chrono::seconds(30);
constexpr auto kGrowthPatience = std::chrono::minutes(5);
constexpr auto kShutdownPatience = std::chrono::minutes(1);

struct Step {
  std::string_view name;
  // Done even when the identity is preserved.
  bool always;
};
constexpr std::array<Step, 9> kSteps = {{{"entropy", true},
                                         {"clock", true},
                                         {"hostname", false},
                                         {"machine-id", false},
                                         {"boot-id", false},
                                         {"ssh-host-keys", false},
                                         {"cloud-init", false},
                                         {"address", true},
                                         {"network-tables", true}}};

Error FromAgent(const agent::Response& response, Failure::Reason otherwise) {
  if (!response.has_error()) return Because(otherwise, "the guest's answer made no sense");
  const std::string message = Printable(response.error().message(), 1024);
  switch (response.error().code()) {
    case agent::Error::HOOK_FAILED:
      return Because(Failure::HOOK_FAILED, message);
    case agent::Error::READINESS_TIMEOUT:
      return Because(Failure::READINESS_TIMEOUT, message);
    case agent::Error::IDENTITY_RESET_FAILED:
      return Because(Failure::IDENTITY_RESET_FAILED, message);
    case agent::Error::START_FAILED:
      return Because(Failure::START_FAILED, message);
    default:
      return Because(otherwise, message);
  }
}

// Silence may be the node's fault, and pass. An answer that is malformed is the guest's.
Result<agent::Response> ReceiveFromStarting(AgentChannel& agent, Deadline deadline,
                                            Failure::Reason if_malformed) {
  Result<agent::Response> response = agent.Receive(deadline);
  if (response) return response;
  const bool malformed = response.error().code == EBADMSG || response.error().code == EMSGSIZE;
  return Because(malformed ? if_malformed : Failure::IDENTITY_TIMEOUT, response.error().message);
}

// Agents of every release say it in these words.
bool RanOutOfTime(const agent::IdentityReport::Failure& step) {
  return step.message().find("ssh-keygen is still running") != std::string::npos;
}

Result<agent::Response> Ask(const MicroVm& vm, const agent::Request& request, Deadline deadline) {
  const std::unique_ptr<AgentChannel> agent = TRY(vm.OpenAgentChannel());
  TRY(agent->Send(request, deadline));
  return agent->Receive(deadline);
}

}  // namespace

Result<> AwaitIdentity(AgentChannel& agent, agent::IdentityMode mode, Deadline deadline,
                       agent::IdentityReport& checked) {
  const auto response = TRY(ReceiveFromStarting(agent, deadline, Failure::IDENTITY_RESET_FAILED)
                                .In("the guest did not confirm its reseed"));
  if (!response.has_identity()) return FromAgent(response, Failure::IDENTITY_RESET_FAILED);

  const agent::IdentityReport& report = response.identity();
  checked.set_version(report.version());
  checked.set_kernel(Printable(report.kernel(), 64));
  if (const std::string& id = report.machine_id();
      id.size() == 32 && id.find_first_not_of("0123456789abcdef") == std::string::npos) {
    checked.set_machine_id(id);
  }
  Result<> verdict;
  for (const auto& [name, always] : kSteps) {
    if (mode == agent::PRESERVE && !always) continue;
    const auto failed =
        std::ranges::find(report.failed(), name, &agent::IdentityReport::Failure::step);
    if (failed == report.failed().end() && std::ranges::count(report.applied(), name) > 0) {
      checked.add_applied(std::string(name));
      continue;
    }
    agent::IdentityReport::Failure& failure = *checked.add_failed();
    failure.set_step(std::string(name));
    failure.set_message(failed != report.failed().end()
                            ? Printable(failed->message(), 256)
                            : Cat("not done by the guest's agent, of version ", report.version()));
    if (verdict && (mode != agent::BEST_EFFORT || name == "entropy")) {
      verdict = Because(
          RanOutOfTime(failure) ? Failure::IDENTITY_TIMEOUT : Failure::IDENTITY_RESET_FAILED,
          Cat(name, ": ", failure.message()));
    }
  }
  return verdict;
}

bool StaysFrozen(AgentChannel& agent, const Error& why, Deadline deadline) {
  if (ToFailure(why).reason() != Failure::IDENTITY_RESET_FAILED) return false;
  const Result<agent::Response> next = agent.Receive(deadline);
  return next && next->error().code() == agent::Error::IDENTITY_RESET_FAILED;
}

Deadline ReadyDeadline(const agent::Setup& setup) {
  return After(std::chrono::milliseconds(setup.ready_timeout_ms()) + kReadyGrace);
}

Result<agent::Ready> AwaitReady(AgentChannel& agent, Deadline deadline) {
  const auto response = TRY(ReceiveFromStarting(agent, deadline, Failure::START_FAILED)
                                .In("the guest did not say that it was ready"));
  if (!response.has_ready()) return FromAgent(response, Failure::START_FAILED);
  return response.ready();
}

agent::Setup PreservingSetup(bool signal) {
  agent::Setup setup;
  setup.set_identity(agent::PRESERVE);
  setup.set_signal_on_fork(signal);
  return setup;
}

Result<uint64_t> AskIdleness(const MicroVm& vm, Deadline deadline) {
  agent::Request request;
  request.mutable_idle();
  return TRY(Ask(vm, request, deadline).In("the guest did not say whether it is idle"))
      .idleness()
      .ms();
}

Result<> AskToGrow(const MicroVm& vm, const Shape& shape) {
  agent::Request request;
  request.mutable_grow()->set_memory_bytes(shape.memory_bytes());
  request.mutable_grow()->set_disk_bytes(shape.disk_bytes());
  const agent::Response response =
      TRY(Ask(vm, request, After(kGrowthPatience)).In("the guest did not say that it had grown"));
  return response.has_done() ? Result<>() : FromAgent(response, Failure::START_FAILED);
}

Result<> AskToShutDown(const MicroVm& vm) {
  agent::Request request;
  request.mutable_shutdown();
  TRY(Ask(vm, request, After(kShutdownPatience)).In("the guest did not shut down"));
  return {};
}

std::unique_ptr<AgentChannel> WatchAgent(const MicroVm& vm) {
  Result<std::unique_ptr<AgentChannel>> agent = vm.OpenAgentChannel();
  agent::Request request;
  request.mutable_watch()->set_incidents(true);
  if (!agent || !(*agent)->Send(request, After(kIdentityTimeout))) return nullptr;
  return *std::move(agent);
}

void ApplyAgentReport(const agent::Response& report, Vm& vm) {
  if (report.has_command_restarts()) {
    vm.set_command_restarts(report.command_restarts().count());
    vm.clear_command_exit();
  }
  if (report.has_command_exited()) {
    vm.mutable_command_exit()->set_code(report.command_exited().code());
    vm.mutable_command_exit()->set_signal(report.command_exited().signal());
  }
  const agent::Incident::Kind kind = report.incident().kind();
  if (kind == agent::Incident::KIND_UNSPECIFIED || !agent::Incident::Kind_IsValid(kind) ||
      std::ranges::count(vm.incidents(), kind, &Vm::Incident::kind) > 0) {
    return;
  }
  Vm::Incident& incident = *vm.add_incidents();
  incident.set_kind(kind);
  incident.set_at_unix_ns(UnixNanos());
}

}  // namespace ramet::husk
