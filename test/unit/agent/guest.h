// A whole agent in the test's own thread, over socket pairs, a temporary root and a fake machine.
#pragma once

#include <sys/socket.h>

#include <csignal>
#include <set>

#include "guest-agent/base/files.h"
#include "guest-agent/server/server.h"
#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "test/unit/results.h"

namespace ramet::guest {

using namespace std::chrono_literals;
using Strings = std::vector<std::string>;

// Records what it is asked to do, and fails what it is told to.
struct FakeMachine : Machine {
  Result<> Do(const std::string& action) {
    actions.push_back(action);
    if (failing.contains(action)) return Error{action + " is broken", ETIMEDOUT};
    return {};
  }
  Result<agent::Profile> Boot(const agent::Boot& request) override {
    TRY(Do("boot"));
    *profile.mutable_boot() = request;
    return profile;
  }
  Result<> SaveProfile(agent::Profile saved) override {
    profile = std::move(saved);
    return {};
  }
  Result<> Grow(const agent::Grow&) override { return Do("grow"); }
  Result<> Shutdown() override { return Do("shutdown"); }
  Result<> Flush() override { return Do("flush"); }
  Result<> Commit(const agent::Commit&) override { return Do("commit"); }
  std::string machine_id() const override { return ""; }
  Result<> Freeze(Deadline) override { return Do("freeze"); }
  Result<> Thaw() override { return Do("thaw"); }
  Result<> Reseed(std::string_view) override { return Do("entropy"); }
  std::vector<IdentityStep> IdentitySteps(const agent::Resume&) override {
    return {{"clock", true, [this] { return Do("clock"); }},
            {"hostname", false, [this] { return Do("hostname"); }},
            {"address", true, [this] { return Do("address"); }}};
  }
  Result<bool> HasConnections() const override { return false; }
  Usage ReadUsage() const override {
    const Clock::time_point now = Clock::now();
    return {now, computing ? MicrosSince({}) : 0};
  }
  Incidents DetectIncidents() override { return incidents; }
  bool HasFreshVolumes() const override { return fresh_volumes; }
  Result<> ReplaceFreshVolumes() override { return Do("volumes"); }
  Result<> SignalFork() override { return Do("signal"); }
  Result<> AdoptHookProcesses() override { return Do("adopt"); }
  int workload_cgroup() override { return -1; }
  int hook_cgroup() const override { return -1; }

  agent::Profile profile;
  Strings actions;
  std::set<std::string> failing;
  bool fresh_volumes = false;
  bool computing = false;
  Incidents incidents;
};

inline void SetArgv(agent::Argv* argv, const Strings& args) {
  argv->mutable_args()->Add(args.begin(), args.end());
}

inline agent::Request StartRequest(const Strings& args) {
  agent::Request request;
  SetArgv(request.mutable_start()->mutable_config()->mutable_argv(), args);
  return request;
}

inline agent::Request Shell(const std::string& script) {
  return StartRequest({"sh", "-c", script});
}

class GuestTest : public testing::Test {
 protected:
  // The output that came on a connection until it closed, and its last response.
  struct Replies {
    std::string out;
    std::string err;
    agent::Response last;
  };

  void SetUp() override {
    agent::Request request;
    request.mutable_boot()->set_working_directory("work");
    agent::Variable& variable = *request.mutable_boot()->add_env();
    variable.set_name("ORIGIN");
    variable.set_value("image");
    ASSERT_TRUE(Call(request).last.has_done());
    machine_.actions.clear();
  }

  void TearDown() override {
    for (const pid_t group : groups_) kill(-group, SIGKILL);
  }

  std::string Path(const std::string& name) const { return root_.path() + name; }

  // Runs the agent until `done` holds. Fails the test after a minute.
  void RunUntil(const std::function<bool()>& done) {
    const Deadline deadline = After(60s);
    while (!done()) {
      if (Clock::now() > deadline) throw std::runtime_error("timed out");
      server_.Step(After(1ms));
    }
  }

  void RunFor(Clock::duration duration) {
    RunUntil([end = After(duration)] { return Clock::now() > end; });
  }

  void SendBytes(const Fd& socket, std::string_view bytes) {
    RunUntil([&] {
      const ssize_t count = send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (count > 0) bytes.remove_prefix(count);
      return bytes.empty();
    });
  }

  void Send(const Fd& socket, const agent::Request& request) {
    SendBytes(socket, EncodeFrame(request.SerializeAsString()));
  }

  Fd Connect() {
    auto [ours, theirs] = Must(SocketPair(SOCK_STREAM));
    server_.Serve(std::move(theirs));
    return std::move(ours);
  }

  Fd Begin(const agent::Request& request) {
    Fd socket = Connect();
    Send(socket, request);
    return socket;
  }

  static bool Silent(const Fd& socket) { return !Poll(socket.get(), POLLIN, After(0s)); }

  // Returns fewer than `size` bytes only if the stream ends first.
  std::string ReceiveBytes(const Fd& socket, size_t size) {
    std::string bytes(size, '\0');
    size_t done = 0;
    RunUntil([&] {
      const ssize_t count = recv(socket.get(), &bytes[done], size - done, MSG_DONTWAIT);
      if (count > 0) done += count;
      return done == size || count == 0 || (count < 0 && errno != EAGAIN);
    });
    return bytes.substr(0, done);
  }

  // Empty at the end of the stream.
  agent::Response Next(const Fd& socket) {
    agent::Response response;
    const std::string header = ReceiveBytes(socket, kFrameHeaderBytes);
    if (header.empty()) return response;
    EXPECT_TRUE(response.ParseFromString(ReceiveBytes(socket, FrameLength(header))));
    if (response.has_started()) groups_.insert(static_cast<pid_t>(response.started().pid()));
    return response;
  }

  Replies Rest(const Fd& socket) {
    Replies replies;
    for (agent::Response next; (next = Next(socket)).kind_case() != next.KIND_NOT_SET;) {
      replies.out += next.output().out();
      replies.err += next.output().err();
      replies.last = next;
    }
    return replies;
  }

  Replies Call(const agent::Request& request) { return Rest(Begin(request)); }

  Fd Freeze() {
    agent::Request request;
    request.mutable_freeze()->set_timeout_ms(1000);
    Fd socket = Begin(request);
    EXPECT_TRUE(Next(socket).has_done());
    return socket;
  }

  TemporaryDirectory root_ = Must(TemporaryDirectory::Create());
  std::unique_ptr<EventLoop> loop_ = Must(EventLoop::Create());
  Environment environment_{root_.path()};
  std::unique_ptr<TaskTable> tasks_ = Must(TaskTable::Create(*loop_, environment_));
  FakeMachine machine_;
  Server server_{*loop_, environment_, *tasks_, machine_};
  std::set<pid_t> groups_;
};

}  // namespace ramet::guest
