#include <netinet/in.h>

#include <thread>

#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Fork : public GuestTest {
 protected:
  Fork() {
    resume().set_entropy(std::string(32, 'e'));
    resume().set_generation(1);
    resume().mutable_interface()->set_address(INADDR_LOOPBACK);
    setup().set_name("child");
    setup().set_index(4);
  }

  agent::Resume& resume() { return *request_.mutable_resume(); }
  agent::Setup& setup() { return *resume().mutable_setup(); }
  void AddHook(const std::string& script) { SetArgv(setup().add_hooks(), {"sh", "-c", script}); }

  void AddVariable(const std::string& name, const std::string& value) {
    agent::Variable& variable = *setup().add_env();
    variable.set_name(name);
    variable.set_value(value);
  }

  // Returns what follows the identity report.
  agent::Response Resume() {
    Freeze();
    machine_.actions.clear();
    resumed_ = Begin(request_);
    report_ = Next(resumed_).identity();
    return Next(resumed_);
  }

  static agent::Request Thaw() {
    agent::Request request;
    request.mutable_thaw();
    return request;
  }

  // A port of 127.0.0.1 that refuses connections until `listen`.
  static std::pair<Fd, uint32_t> BoundPort() {
    Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return {std::move(fd), ntohs(address.sin_port)};
  }

  agent::Request request_;
  Fd resumed_;
  agent::IdentityReport report_;
};

TEST_F(Fork, AStartWaitsForTheThaw) {
  const Fd freezer = Freeze();
  const Fd waiting = Begin(Shell("echo ran"));
  Call(Thaw());
  RunFor(50ms);
  EXPECT_TRUE(Silent(waiting)) << "a Thaw on another connection doesn't count";
  Send(freezer, Thaw());
  EXPECT_EQ(Rest(waiting).out, "ran\n");
}

TEST_F(Fork, AThawCountsThoughItsConnectionClosesRightBehindIt) {
  Send(Freeze(), Thaw());
  EXPECT_EQ(Call(Shell("echo ran")).out, "ran\n");
}

TEST_F(Fork, ALostConnectionDoesNotThawAndAChildDropsWaitingStarts) {
  Freeze();
  const Fd waiting = Begin(Shell("touch ran"));
  RunFor(50ms);
  EXPECT_THAT(machine_.actions, ElementsAre("freeze"));
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_EQ(Next(waiting).kind_case(), agent::Response::KIND_NOT_SET);
  EXPECT_EQ(Call(Shell("ls")).out, "");
}

TEST_F(Fork, AFreezeThatTheHostNeverHearsOfEnds) {
  agent::Request freeze;
  freeze.mutable_freeze();
  Begin(freeze);
  RunUntil([&] { return machine_.actions.size() == 2; });
  machine_.failing = {"freeze"};
  EXPECT_EQ(Call(freeze).last.error().code(), agent::Error::FREEZE_TIMEOUT);
  EXPECT_THAT(machine_.actions, ElementsAre("freeze", "thaw", "freeze", "thaw"));
}

TEST_F(Fork, AStaleFreezeDoesNotThawAChild) {
  Freeze();
  agent::Request freeze;
  freeze.mutable_freeze();
  Begin(freeze);
  RunFor(50ms);
  EXPECT_THAT(machine_.actions, ElementsAre("freeze", "freeze"));
}

TEST_F(Fork, ReseedsFirstAndThawsLast) {
  machine_.fresh_volumes = true;
  setup().set_signal_on_fork(true);
  AddHook("echo $RAMET_SANDBOX $RAMET_INDEX $(cat ../run/ramet/*) >seen");
  EXPECT_GT(Resume().ready().hooks_us(), 0);
  EXPECT_THAT(machine_.actions, ElementsAre("entropy", "clock", "hostname", "address", "volumes",
                                            "signal", "adopt", "thaw"));
  EXPECT_THAT(report_.applied(), ElementsAre("entropy", "clock", "hostname", "address"));
  EXPECT_EQ(report_.version(), agent::VERSION);
  EXPECT_EQ(Must(ReadFile(Path("/work/seen"))), "child 4 1 4 child\n");
}

TEST_F(Fork, TheCommandIsRestartedByItsPolicyWithItsLogButNotWhileFrozen) {
  SetArgv(resume().mutable_command(), {"sh", "-c", "echo run; test -e again || ! touch again"});
  resume().mutable_watch()->set_incidents(true);
  setup().set_restart_policy(agent::ON_FAILURE);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_EQ(Next(resumed_).command_exited().code(), 1);
  const Fd freezer = Freeze();
  RunFor(1200ms);
  EXPECT_TRUE(Silent(resumed_));
  Send(freezer, Thaw());
  EXPECT_EQ(Next(resumed_).command_restarts().count(), 1);
  EXPECT_TRUE(Next(resumed_).has_command_exited());
  RunFor(2200ms);
  EXPECT_TRUE(Silent(resumed_)) << "it has succeeded";
  agent::Request logs;
  logs.mutable_logs();
  EXPECT_EQ(Call(logs).out, "run\nrun\n");

  resume().clear_command();
  setup().set_restart_policy(agent::ALWAYS);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_TRUE(Next(resumed_).has_command_exited());
  EXPECT_EQ(Next(resumed_).command_restarts().count(), 1) << "a fork counts its own";
}

TEST_F(Fork, TheProfileHasTheCommandAndNoVariableThatMayBeSecret) {
  SetArgv(resume().mutable_command(), {"true"});
  for (const char* name : {"KEPT", "LATER_SECRET", "SECRET"}) AddVariable(name, "value");
  setup().mutable_env(0)->set_plain(true);
  setup().mutable_env(1)->set_plain(true);
  EXPECT_TRUE(Resume().has_ready());
  resume().clear_command();
  setup().clear_env();
  AddVariable("LATER_SECRET", "hunter2");
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_THAT(machine_.profile.command().args(), ElementsAre("true"));
  EXPECT_THAT(machine_.profile.env(),
              ElementsAre(testing::Property(&agent::Variable::name, "KEPT")));
}

TEST_F(Fork, OnlyGenerationZeroStartsTheCommandAndItsExitIsInherited) {
  machine_.fresh_volumes = true;
  setup().set_signal_on_fork(true);
  SetArgv(resume().mutable_command(), {"sh", "-c", "echo >>starts; exit 5"});
  resume().set_generation(0);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_THAT(machine_.actions, AllOf(Not(Contains("signal")), Not(Contains("volumes"))));
  EXPECT_EQ(Next(resumed_).command_exited().code(), 5);

  resume().set_generation(1);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_EQ(Next(resumed_).command_exited().code(), 5);
  request_.mutable_watch();
  EXPECT_EQ(Call(request_).last.command_exited().code(), 5);
  EXPECT_EQ(Must(ReadFile(Path("/work/starts"))), "\n");
}

TEST_F(Fork, AFailedStepDoesWhatTheModeSays) {
  machine_.failing = {"hostname"};
  EXPECT_EQ(Resume().error().code(), agent::Error::IDENTITY_RESET_FAILED);
  EXPECT_EQ(report_.failed(0).message(), "hostname is broken");
  EXPECT_THAT(machine_.actions, Not(Contains("thaw")));

  setup().set_identity(agent::BEST_EFFORT);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_EQ(report_.failed(0).step(), "hostname");

  setup().set_identity(agent::PRESERVE);
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_THAT(report_.applied(), ElementsAre("entropy", "clock", "address"));
  machine_.failing = {"address"};
  EXPECT_EQ(Resume().error().code(), agent::Error::IDENTITY_RESET_FAILED);
}

TEST_F(Fork, NothingFollowsAFailedReseedInAnyMode) {
  AddHook("touch ran");
  machine_.failing = {"entropy"};
  for (const auto mode : {agent::UNIQUE, agent::BEST_EFFORT, agent::PRESERVE}) {
    setup().set_identity(mode);
    EXPECT_EQ(Resume().error().code(), agent::Error::IDENTITY_RESET_FAILED);
    EXPECT_THAT(machine_.actions, ElementsAre("entropy"));
  }
  machine_.failing = {};
  resume().set_entropy("short");
  EXPECT_THAT(Resume().error().message(), HasSubstr("entropy failed: the host sent 5 bytes"));
  EXPECT_FALSE(Exists(Path("/work/ran")));
}

TEST_F(Fork, AFailedHookShowsItsOutputButNoSecret) {
  AddVariable("TOKEN", "hunter2");
  AddVariable("LONGER", "hunter2-and-more");
  agent::SecretFile& file = *setup().add_secret_files();
  file.set_path("/work/key");
  file.set_contents("first-line\r\nsecond-line\n");
  AddHook("true");
  AddHook("seq 100000; echo $TOKEN $LONGER; tail -1 key; exit 3");
  AddHook("touch ran");
  const agent::Error error = Resume().error();
  EXPECT_EQ(error.code(), agent::Error::HOOK_FAILED);
  EXPECT_THAT(error.message(), AllOf(StartsWith("hook 2: sh exited with code 3: ..."),
                                     HasSubstr("100000\\n${TOKEN} ${LONGER}\\n$(< /work/key)")));
  EXPECT_THAT(machine_.actions, Not(Contains("thaw")));
  EXPECT_FALSE(Exists(Path("/work/ran")));
}

TEST_F(Fork, VariablesAddUpAndSecretFilesArePrivate) {
  AddVariable("FIRST", "1");
  agent::SecretFile& file = *setup().add_secret_files();
  file.set_path("/run/secrets/key");
  file.set_contents("old");
  EXPECT_TRUE(Resume().has_ready());
  setup().clear_env();
  AddVariable("ORIGIN", "fork");
  file.set_contents("new");
  EXPECT_TRUE(Resume().has_ready());
  EXPECT_EQ(Call(Shell("cd ../run/secrets; echo $FIRST $ORIGIN $(cat key) $(stat -c %a key)")).out,
            "1 fork new 400\n");

  AddVariable("BINARY", {"hunter2\0", 8});
  EXPECT_EQ(Resume().error().message(), "the value of BINARY contains a NUL byte");
}

TEST_F(Fork, TheTimeoutCoversTheHooks) {
  setup().set_ready_timeout_ms(100);
  SetArgv(setup().add_hooks(), {"sleep", "100"});
  const agent::Error error = Resume().error();
  EXPECT_EQ(error.code(), agent::Error::READINESS_TIMEOUT);
  EXPECT_EQ(error.message(), "not ready after 100 ms: hook 1: sleep is still running");
}

TEST_F(Fork, AnExecProbeIsRepeatedUntilItPasses) {
  SetArgv(setup().mutable_readiness()->mutable_exec(),
          {"sh", "-c", "echo >>tries; [ $(wc -l <tries) = 3 ]"});
  EXPECT_GT(Resume().ready().readiness_us(), 0);
  EXPECT_EQ(Must(ReadFile(Path("/work/tries"))), "\n\n\n");
}

TEST_F(Fork, ATcpProbeNeedsAListenerAndTellsOfACommandThatDied) {
  const auto [server, port] = BoundPort();
  setup().mutable_readiness()->set_tcp_port(port);
  setup().set_ready_timeout_ms(2000);
  resume().set_generation(0);
  SetArgv(resume().mutable_command(), {"sh", "-c", "echo no config; exit 2"});
  EXPECT_EQ(Resume().error().message(),
            Cat("not ready after 2 s: port ", port,
                ": connect: Connection refused; the command exited with code 2: no config"));
  ASSERT_EQ(listen(server.get(), 1), 0);
  EXPECT_TRUE(Resume().has_ready());
}

TEST_F(Fork, AnHttpProbeWaitsForAGoodStatus) {
  const auto bound = BoundPort();
  ASSERT_EQ(listen(bound.first.get(), 1), 0);
  Strings requests;
  std::jthread server([&] {
    for (const char* answer : {"", "+OK\r\n", "HTTP/1.1 503 Busy\r\n\r\n", "HTTP/1.0 302 \r\n"}) {
      if (!Poll(bound.first.get(), POLLIN, After(20s))) return;
      const Fd client(accept4(bound.first.get(), nullptr, nullptr, SOCK_CLOEXEC));
      std::string& request = requests.emplace_back(1000, '\0');
      EXPECT_GT(recv(client.get(), request.data(), request.size(), 0), 0);
      Must(WriteAll(client.get(), answer));
    }
  });
  setup().mutable_readiness()->mutable_http_get()->set_port(bound.second);
  setup().mutable_readiness()->mutable_http_get()->set_path("a b\r\n");
  EXPECT_TRUE(Resume().has_ready());
  server.join();
  ASSERT_EQ(requests.size(), 4);
  EXPECT_THAT(requests[3], StartsWith("GET /a%20b%0d%0a HTTP/1.1\r\nHost: "));
}

}  // namespace
}  // namespace ramet::guest
