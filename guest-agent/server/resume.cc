// From a restored, frozen copy to a running machine of its own. On any failure before the thaw the
// workload stays frozen.
#include <sys/utsname.h>

#include "guest-agent/base/log.h"
#include "guest-agent/server/probe.h"
#include "guest-agent/server/server.h"

namespace ramet::guest {
namespace {

using std::chrono::milliseconds;

constexpr size_t kEntropyBytes = 32;
constexpr milliseconds kDefaultReadyTimeout(60'000);
constexpr milliseconds kFirstProbeInterval(5);
constexpr milliseconds kLongestProbeInterval(500);

milliseconds ReadyTimeout(const agent::Setup& setup) {
  return setup.ready_timeout_ms() == 0 ? kDefaultReadyTimeout
                                       : milliseconds(setup.ready_timeout_ms());
}

std::string Seconds(milliseconds duration) {
  return duration.count() % 1000 == 0 ? Cat(duration.count() / 1000, " s")
                                      : Cat(duration.count(), " ms");
}

bool Record(const char* step, const Result<>& result, agent::IdentityReport& report) {
  if (result) {
    report.add_applied(step);
    return true;
  }
  agent::IdentityReport::Failure& failure = *report.add_failed();
  failure.set_step(step);
  failure.set_message(Printable(result.error().message, 1024));
  return false;
}

}  // namespace

Result<std::monostate, Server::Failure> Server::FailAs(agent::Error::Code code,
                                                       const Result<>& result) {
  if (result) return {};
  return Failure{code, result.error().message};
}

Result<std::monostate, Server::Failure> Server::Resume(const Client& client,
                                                       const agent::Resume& request) {
  // Every other connection, with what it asked for, belongs to the source.
  for (const Client& inherited : std::exchange(clients_, {client})) {
    if (inherited != client) inherited->Close();
  }
  lifecycle_calls_.clear();
  starts_awaiting_thaw_.clear();
  freeze_owner_.reset();

  TRY(FailAs(agent::Error::IDENTITY_RESET_FAILED, ResetIdentity(client, request)));
  if (!request.same_machine()) {
    TRY(FailAs(agent::Error::START_FAILED, SetUpSandbox(client, request)));
  }

  agent::Ready ready;
  const Deadline deadline = After(ReadyTimeout(request.setup()));
  if (!request.setup().hooks().empty()) {
    const auto start = Clock::now();
    const Result<> hooks = RunHooks(request.setup(), deadline);
    const bool late = !hooks && hooks.error().code == ETIMEDOUT;
    TRY(FailAs(late ? agent::Error::READINESS_TIMEOUT : agent::Error::HOOK_FAILED, hooks));
    ready.set_hooks_us(MicrosSince(start));
  }
  TRY(FailAs(agent::Error::START_FAILED, RunWorkload(request)));
  return BecomeReady(client, request, deadline, std::move(ready));
}

Result<std::monostate, Server::Failure> Server::Claim(const Client& client,
                                                      const agent::Resume& request) {
  for (const IdentityStep& step : machine_.IdentitySteps(request)) {
    if (std::string_view(step.name) != "hostname") continue;
    const Result<> named = step.run().In(step.name);
    if (request.setup().identity() == agent::UNIQUE) {
      TRY(FailAs(agent::Error::IDENTITY_RESET_FAILED, named));
    }
  }
  TRY(FailAs(agent::Error::START_FAILED,
             environment_.SetSandbox(request.setup(), request.generation())));
  command_.Configure(request.setup().restart_policy(), 0);
  return BecomeReady(client, request, After(ReadyTimeout(request.setup())), {});
}

Result<std::monostate, Server::Failure> Server::BecomeReady(const Client& client,
                                                            const agent::Resume& request,
                                                            Deadline deadline, agent::Ready ready) {
  if (request.setup().readiness().kind_case() != agent::Probe::KIND_NOT_SET) {
    const auto start = Clock::now();
    TRY(FailAs(agent::Error::READINESS_TIMEOUT, AwaitReadiness(request, deadline)));
    ready.set_readiness_us(MicrosSince(start));
  }
  last_active_ = Clock::now();
  agent::Response response;
  *response.mutable_ready() = std::move(ready);
  client->Send(response);
  Watch(client, request.watch());
  // The host needn't wait for the disk.
  client->Flush();
  if (!request.same_machine()) UpdateProfile(request);
  return {};
}

Result<> Server::ResetIdentity(const Client& client, const agent::Resume& request) {
  const agent::IdentityMode mode = request.setup().identity();
  agent::Response response;
  agent::IdentityReport& report = *response.mutable_identity();
  report.set_version(agent::VERSION);
  if (utsname names{}; uname(&names) == 0) report.set_kernel(names.release);

  // Without a reseed no other step may run, since they draw random numbers.
  const bool reseeded = Record("entropy",
                               request.entropy().size() == kEntropyBytes
                                   ? machine_.Reseed(request.entropy())
                                   : Fail("the host sent ", request.entropy().size(), " bytes"),
                               report);
  if (reseeded) {
    for (const IdentityStep& step : machine_.IdentitySteps(request)) {
      if (step.always || mode != agent::PRESERVE) Record(step.name, step.run(), report);
    }
  }
  report.set_machine_id(machine_.machine_id());
  client->Send(response);

  if (report.failed().empty() || (reseeded && mode == agent::BEST_EFFORT)) return {};
  return Fail("the identity step ", report.failed(0).step(),
              " failed: ", report.failed(0).message());
}

Result<> Server::SetUpSandbox(const Client& client, const agent::Resume& request) {
  if (request.generation() > 0 && !request.has_reboot() && machine_.HasFreshVolumes()) {
    // An unmount can have much to write, and the host is waiting for the report.
    client->Flush();
    TRY(machine_.ReplaceFreshVolumes());
  }
  command_.Configure(request.setup().restart_policy(), request.reboot().command_restarts());
  return environment_.SetSandbox(request.setup(), request.generation());
}

Result<> Server::RunHooks(const agent::Setup& setup, Deadline deadline) {
  for (int i = 0; i < setup.hooks_size(); ++i) {
    Result<> result = tasks_.Run(setup.hooks(i), "0", machine_.hook_cgroup(), deadline);
    if (result) continue;
    if (result.error().code != ETIMEDOUT) return std::move(result).In("hook ", i + 1);
    return std::move(result).In("not ready after ", Seconds(ReadyTimeout(setup)), ": hook ", i + 1);
  }
  return {};
}

Result<> Server::RunWorkload(const agent::Resume& request) {
  // Sent before the thaw, so that each handler runs before its process does anything else.
  const bool is_copy = request.generation() > 0 || request.same_machine();
  if (request.setup().signal_on_fork() && is_copy) TRY(machine_.SignalFork());
  if (!request.setup().hooks().empty()) TRY(machine_.AdoptHookProcesses());
  TRY(Thaw());

  const agent::Argv& argv =
      request.command().args().empty() ? profile_.command() : request.command();
  if (std::exchange(has_run_, true) || argv.args().empty()) return {};
  return command_.Start(argv, machine_.workload_cgroup());
}

void Server::UpdateProfile(const agent::Resume& request) {
  const bool has_command = !request.command().args().empty();
  if (!has_command && request.setup().env().empty() && !machine_.HasFreshVolumes()) return;
  if (has_command) *profile_.mutable_command() = request.command();
  for (const agent::Variable& variable : request.setup().env()) {
    auto& kept = *profile_.mutable_env();
    const auto old = std::ranges::find(kept, variable.name(), &agent::Variable::name);
    if (old != kept.end()) kept.erase(old);
    if (variable.plain()) *kept.Add() = variable;
  }
  LogFailure(machine_.SaveProfile(profile_));
}

Result<> Server::AwaitReadiness(const agent::Resume& request, Deadline deadline) {
  const agent::Probe& probe = request.setup().readiness();
  std::string cause;
  for (milliseconds interval = kFirstProbeInterval;;
       interval = std::min(interval * 3 / 2, kLongestProbeInterval)) {
    const Result<> result = probe.has_exec()
                                ? tasks_.Run(probe.exec(), "", machine_.workload_cgroup(), deadline)
                                : ProbePort(loop_, probe, request.interface().address(), deadline);
    if (result) return {};
    // An attempt that the deadline cut short says less than the one before it.
    if (cause.empty() || result.error().code != ETIMEDOUT) cause = result.error().message;
    loop_.RunUntil([] { return false; }, std::min(After(interval), deadline));
    if (Clock::now() >= deadline) break;
    DoChores();
  }
  if (const Task* task = command_.task(); task != nullptr && task->exit()) {
    cause += Cat("; the command ", tasks_.Describe(*task));
  }
  return Fail("not ready after ", Seconds(ReadyTimeout(request.setup())), ": ", cause);
}

}  // namespace ramet::guest
