#include "guest-agent/server/server.h"

#include "guest-agent/base/log.h"
#include "guest-agent/base/responses.h"
#include "guest-agent/system/scrub.h"

namespace ramet::guest {
namespace {

// Rare, since each check wakes an idle guest.
constexpr std::chrono::seconds kIncidentCheckInterval{30};
// A failed command may have met a limit, so check soon; but not at once, which would delay the next
// command.
constexpr std::chrono::seconds kIncidentCheckAfterFailure{1};

constexpr std::chrono::milliseconds kShortestUsageWindow{500};
constexpr std::chrono::seconds kCommitFreezeTimeout{10};

bool Closed(const Client& client) { return !client->open(); }

}  // namespace

Server::Server(EventLoop& loop, Environment& environment, TaskTable& tasks, Machine& machine)
    : loop_(loop), environment_(environment), tasks_(tasks), machine_(machine) {
  tasks_.OnExit([this](const agent::Exited& exit) {
    last_active_ = Clock::now();
    if (exit.code() != 0)
      next_incident_check_ = std::min(next_incident_check_, After(kIncidentCheckAfterFailure));
    command_.NoteExit();
    ReportCommand();
  });
}

void Server::Serve(Fd socket) {
  std::erase_if(clients_, Closed);
  const auto client = std::make_shared<Connection>(
      loop_, std::move(socket),
      [this](const Client& from, agent::Request request) { Route(from, std::move(request)); });
  if (clients_.size() < kMaxConnections) {
    clients_.push_back(client);
  } else {
    client->FinishWithError({"the guest has too many connections from its host", EMFILE});
  }
}

void Server::Route(const Client& client, agent::Request request) {
  if (client->requests() > (request.has_thaw() ? 2 : 1)) {
    client->FinishWithError(Fail("a connection carries one request"));
    return;
  }
  switch (request.kind_case()) {
    case agent::Request::kBoot:
    case agent::Request::kFreeze:
    case agent::Request::kThaw:
    case agent::Request::kResume:
    case agent::Request::kClaim:
    case agent::Request::kIdle:
    case agent::Request::kGrow:
    case agent::Request::kShutdown:
    case agent::Request::kFlush:
    case agent::Request::kCommit:
      lifecycle_calls_.push_back({client, std::move(request)});
      break;
    case agent::Request::kScrub:
      LogFailure(ScrubFreeMemory());
      client->FinishWithDone();
      break;
    case agent::Request::kWatch:
      Watch(client, request.watch());
      break;
    case agent::Request::kLogs:
      if (Task* task = command_.task()) return task->ShowLog(client, request.logs().follow());
      client->FinishWithError({"the sandbox has no command of its own", ENOENT});
      break;
    case agent::Request::kMeasure: {
      agent::Response response;
      *response.mutable_load() = load_.Measure();
      client->Send(response);
      return client->Finish();
    }
    case agent::Request::kStart:
    case agent::Request::kBuildStep:
    case agent::Request::kErrand:
      Start(client, std::move(request));
      break;
    default:
      if (tasks_.Answer(client, request)) break;
      client->FinishWithError(agent::Error::UNIMPLEMENTED,
                              Cat("this guest's agent, of protocol version ", int{agent::VERSION},
                                  ", doesn't know the request"));
  }
}

Deadline Server::NextChore() const {
  return std::min({next_incident_check_, tasks_.next_timeout(),
                   frozen_ ? kNoDeadline : command_.restart_due()});
}

void Server::DoChores() {
  tasks_.KillTimedOut();
  if (!frozen_ && Clock::now() >= command_.restart_due()) {
    LogFailure(command_.Restart(machine_.workload_cgroup()));
    ReportCommand();
  }
  if (Clock::now() < next_incident_check_) return;
  NoteActivity();
  ReportIncidents();
}

void Server::Step(Deadline deadline) {
  const Deadline chore = NextChore();
  loop_.RunUntil([&] { return !lifecycle_calls_.empty() || NextChore() != chore; },
                 std::min(deadline, chore));
  if (lifecycle_calls_.empty()) return DoChores();
  const auto [client, request] = std::move(lifecycle_calls_.front());
  lifecycle_calls_.pop_front();
  Handle(client, request);
}

void Server::Handle(const Client& client, const agent::Request& request) {
  const auto finish = [&](const Result<>& result) {
    result ? client->FinishWithDone()
           : client->FinishWithError(agent::Error::START_FAILED, result.error().message);
  };
  if (request.has_boot() == booted_) {
    client->FinishWithError(Fail("the guest ", booted_ ? "has booted already" : "hasn't booted"));
  } else if (request.has_boot()) {
    finish(Boot(request.boot()));
  } else if (request.has_grow()) {
    finish(machine_.Grow(request.grow()));
  } else if (request.has_shutdown()) {
    finish(Shutdown());
  } else if (request.has_flush()) {
    finish(machine_.Flush());
  } else if (request.has_commit()) {
    Commit(client, request);
  } else if (request.has_idle()) {
    ReportIdleness(client);
  } else if (request.has_freeze()) {
    Freeze(client, request.freeze());
  } else if (request.has_thaw()) {
    if (client == freeze_owner_) LogFailure(Thaw());
    client->Finish();
  } else if (const auto ready = request.has_claim() ? Claim(client, request.claim().as())
                                                    : Resume(client, request.resume());
             !ready) {
    client->FinishWithError(ready.error().code, ready.error().message);
  }
}

void Server::Start(const Client& client, agent::Request request) {
  if (!booted_) {
    client->FinishWithError(Fail("the guest hasn't booted"));
  } else if (frozen_) {
    std::erase_if(starts_awaiting_thaw_, [](const Call& call) { return Closed(call.client); });
    starts_awaiting_thaw_.push_back({client, std::move(request)});
  } else if (const Result<> launched = Launch(client, request); !launched) {
    client->FinishWithError(launched.error());
  }
}

Result<> Server::Launch(const Client& client, const agent::Request& request) {
  if (request.has_start()) {
    TRY(tasks_.Start(request.start(), machine_.workload_cgroup()))->Attach(client);
    return {};
  }
  last_active_ = Clock::now();
  if (request.has_commit()) {
    lifecycle_calls_.push_back({client, request});
    return {};
  }
  if (request.has_errand())
    return tasks_.StartHelper(request.errand(), client, machine_.workload_cgroup());
  agent::Response response;
  *response.mutable_build_progress() = builder_.Advance(request.build_step());
  client->Send(response);
  client->Finish();
  return {};
}

void Server::Watch(const Client& client, const agent::Watch& request) {
  std::erase_if(watchers_, [](const Watcher& watcher) { return Closed(watcher.client); });
  watchers_.push_back({client, request.incidents()});
  next_incident_check_ = After(kIncidentCheckInterval);
  ReportCommand();
}

void Server::ReportCommand() {
  if (command_.task() == nullptr) return;
  const std::optional<agent::Exited>& exit = command_.task()->exit();
  for (Watcher& watcher : watchers_) {
    agent::Response response;
    if (std::exchange(watcher.known_restarts, command_.restarts()) != command_.restarts()) {
      response.mutable_command_restarts()->set_count(command_.restarts());
      watcher.client->Send(response);
      watcher.knows_exit = false;
    }
    if (!exit) continue;
    *response.mutable_command_exited() = *exit;
    if (!std::exchange(watcher.knows_exit, true)) watcher.client->Send(response);
    if (!watcher.wants_incidents) watcher.client->Finish();
  }
}

void Server::ReportIncidents() {
  next_incident_check_ = After(kIncidentCheckInterval);
  for (const agent::Incident::Kind kind : machine_.DetectIncidents()) {
    agent::Response response;
    response.mutable_incident()->set_kind(kind);
    for (Watcher& watcher : watchers_) {
      if (watcher.wants_incidents && watcher.known.insert(kind).second) {
        watcher.client->Send(response);
      }
    }
  }
}

void Server::NoteActivity() {
  const Usage before = std::exchange(usage_, machine_.ReadUsage());
  // What was used while a command ran may all have been that command's.
  if (last_active_ <= before.at && IsBusy(before, usage_)) last_active_ = usage_.at;
}

void Server::ReportIdleness(const Client& client) {
  if (last_active_ > usage_.at || Clock::now() < usage_.at + kShortestUsageWindow) {
    usage_ = machine_.ReadUsage();
    // A freeze mustn't wait for this.
    if (loop_.RunUntil([&] { return !lifecycle_calls_.empty(); }, After(kShortestUsageWindow))) {
      last_active_ = Clock::now();
    }
  }
  NoteActivity();
  const Result<bool> connected = machine_.HasConnections();
  if (!connected) return client->FinishWithError(connected.error());
  if (*connected || tasks_.RunsAnyExcept(command_.task())) last_active_ = Clock::now();
  agent::Response response;
  response.mutable_idleness()->set_ms(MicrosSince(last_active_) / 1000);
  client->Send(response);
  client->Finish();
}

Result<> Server::Boot(const agent::Boot& request) {
  profile_ = TRY(machine_.Boot(request));
  TRY(environment_.SetImage(profile_.boot()));
  agent::Setup inherited;
  *inherited.mutable_env() = profile_.env();
  TRY(environment_.SetSandbox(inherited, 0));
  booted_ = true;
  return {};
}

Result<> Server::Shutdown() {
  command_.Configure(agent::NEVER, command_.restarts());
  return machine_.Shutdown();
}

// No capture sees a part of it, since a Freeze waits its turn, and this waits for a thaw.
void Server::Commit(const Client& client, const agent::Request& request) {
  if (frozen_) return Start(client, request);
  frozen_ = true;
  Result<> done = machine_.Freeze(After(kCommitFreezeTimeout));
  if (done) done = machine_.Commit(request.commit());
  LogFailure(Thaw());
  done ? client->FinishWithDone() : client->FinishWithError(done.error());
}

void Server::Freeze(const Client& client, const agent::Freeze& request) {
  const bool was_frozen = std::exchange(frozen_, true);
  const Result<> result = machine_.Freeze(After(std::chrono::milliseconds(request.timeout_ms())));
  if (result) {
    client->Send(DoneResponse());
    // The host captures the guest as soon as it reads this, so a child resumes from about here.
    client->Flush();
    if (client->open()) {
      freeze_owner_ = client;
      return;
    }
  } else {
    client->FinishWithError(
        result.error().code == ETIMEDOUT ? agent::Error::FREEZE_TIMEOUT : agent::Error::INTERNAL,
        result.error().message);
  }
  // The host never saw Done, so it captured nothing under this freeze, and it is safe to thaw. But
  // if an earlier freeze still holds, this guest could be a child that has yet to be reseeded.
  if (!was_frozen) LogFailure(Thaw());
}

Result<> Server::Thaw() {
  TRY(machine_.Thaw());
  frozen_ = false;
  freeze_owner_.reset();
  for (Call& call : std::exchange(starts_awaiting_thaw_, {})) {
    if (call.client->open()) Start(call.client, std::move(call.request));
  }
  return {};
}

}  // namespace ramet::guest
