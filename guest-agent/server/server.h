// The guest's side of proto/agent.proto: routes requests, and keeps the workload frozen or running.
#pragma once

#include <deque>
#include <set>

#include "guest-agent/server/builder.h"
#include "guest-agent/server/command.h"
#include "guest-agent/system/load.h"
#include "guest-agent/system/machine.h"

namespace ramet::guest {

// Requests about processes are answered as they come. The lifecycle requests, which are about the
// whole machine, run one at a time and outside the loop's handlers, so they can wait while streams
// go on.
class Server {
 public:
  static constexpr size_t kMaxConnections = 4096;

  Server(EventLoop& loop, Environment& environment, TaskTable& tasks, Machine& machine);

  void Serve(Fd socket);

  // Runs the loop until one lifecycle request has been handled, or the deadline has passed. It may
  // return sooner.
  void Step(Deadline deadline);

 private:
  struct Call {
    Client client;
    agent::Request request;
  };

  struct Watcher {
    Client client;
    bool wants_incidents = false;
    uint32_t known_restarts = 0;
    bool knows_exit = false;
    std::set<agent::Incident::Kind> known;
  };

  void Route(const Client& client, agent::Request request);
  void Start(const Client& client, agent::Request request);
  Result<> Launch(const Client& client, const agent::Request& request);
  void Watch(const Client& client, const agent::Watch& request);
  void ReportCommand();
  // When Step next has something to do of its own accord.
  Deadline NextChore() const;
  void DoChores();
  void ReportIncidents();
  void NoteActivity();
  void ReportIdleness(const Client& client);

  void Handle(const Client& client, const agent::Request& request);
  Result<> Boot(const agent::Boot& request);
  Result<> Shutdown();
  void Commit(const Client& client, const agent::Request& request);
  void Freeze(const Client& client, const agent::Freeze& request);
  Result<> Thaw();

  // In resume.cc.
  struct Failure {
    agent::Error::Code code;
    std::string message;
  };
  static Result<std::monostate, Failure> FailAs(agent::Error::Code code, const Result<>& result);
  Result<std::monostate, Failure> Resume(const Client& client, const agent::Resume& request);
  Result<std::monostate, Failure> Claim(const Client& client, const agent::Resume& request);
  // Waits for the probe, and answers.
  Result<std::monostate, Failure> BecomeReady(const Client& client, const agent::Resume& request,
                                              Deadline deadline, agent::Ready ready);
  Result<> ResetIdentity(const Client& client, const agent::Resume& request);
  Result<> SetUpSandbox(const Client& client, const agent::Resume& request);
  // Adds what this sandbox has been given to the profile.
  void UpdateProfile(const agent::Resume& request);
  Result<> RunHooks(const agent::Setup& setup, Deadline deadline);
  Result<> RunWorkload(const agent::Resume& request);
  Result<> AwaitReadiness(const agent::Resume& request, Deadline deadline);

  EventLoop& loop_;
  Environment& environment_;
  TaskTable& tasks_;
  Machine& machine_;

  std::vector<Client> clients_;
  std::deque<Call> lifecycle_calls_;
  bool booted_ = false;
  // Whether it has been thawed for a sandbox since the boot.
  bool has_run_ = false;
  agent::Profile profile_;
  Clock::time_point last_active_;
  // What the workload had used when that was last looked at.
  Usage usage_;

  // From the start of a freeze until the thaw.
  bool frozen_ = false;
  // The one connection that may thaw.
  Client freeze_owner_;
  std::vector<Call> starts_awaiting_thaw_;

  // The sandbox's command, and those who wait for its end.
  Command command_{tasks_};
  std::vector<Watcher> watchers_;
  Deadline next_incident_check_ = kNoDeadline;

  Builder builder_{environment_, tasks_, machine_, command_, profile_};
  LoadMeter load_;
};

}  // namespace ramet::guest
