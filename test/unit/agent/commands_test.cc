#include "test/unit/agent/guest.h"

namespace ramet::guest {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

class Commands : public GuestTest {
 protected:
  static agent::Request Attach(uint32_t pid) {
    agent::Request request;
    request.mutable_attach()->set_pid(pid);
    return request;
  }

  static agent::Request Input(uint32_t pid, const std::string& data) {
    agent::Request request;
    request.mutable_input()->set_pid(pid);
    request.mutable_input()->set_data(data);
    return request;
  }

  agent::Response Signal(uint32_t pid, int number) {
    agent::Request request;
    request.mutable_signal()->set_pid(pid);
    request.mutable_signal()->set_number(number);
    return Call(request).last;
  }

  agent::ProcessList List() {
    agent::Request request;
    request.mutable_list();
    return Call(request).last.processes();
  }
};

TEST_F(Commands, KeepStreamsAndExitCodeApart) {
  const Replies result = Call(Shell(R"(printf 'a\0\377'; printf b >&2; cat; exit 3)"));
  EXPECT_EQ(result.out, std::string("a\0\377", 3));
  EXPECT_EQ(result.err, "b");
  EXPECT_EQ(result.last.exited().code(), 3);
}

TEST_F(Commands, GetTheImagesDefaultsUnderTheirOwnSettings) {
  agent::Request request = Shell("echo $ORIGIN $HOME $(pwd)");
  EXPECT_EQ(Call(request).out, "image / " + Path("/work\n"));

  Must(Overwrite(Path("/etc/passwd"), "root:x:0:0::/root:/bin/sh\n"));
  Must(MakeDirectories(Path("/work/below")));
  agent::ProcessConfig& config = *request.mutable_start()->mutable_config();
  config.set_working_directory("below");
  config.add_env()->set_name("ORIGIN");
  config.mutable_env(0)->set_value("request");
  EXPECT_EQ(Call(request).out, "request /root " + Path("/work/below\n"));
}

TEST_F(Commands, GetTheirOwnUsersNameAndHome) {
  Must(Overwrite(Path("/etc/passwd"), "root:x:0:0::/root:/bin/sh\nada:x:7:7::/home/ada:/bin/sh\n"));
  agent::Boot image;
  for (const char* name : {"HOME", "USER"}) {
    agent::Variable& variable = *image.add_env();
    variable.set_name(name);
    variable.set_value("image");
  }
  Environment environment(Path(""));
  Must(environment.SetImage(image));
  const auto of = [&](const char* user) {
    agent::ProcessConfig config;
    config.set_user(user);
    return Must(environment.Prepare(config)).env;
  };
  EXPECT_THAT(of(""), testing::IsSupersetOf({"HOME=image", "USER=image", "LOGNAME=root"}));
  EXPECT_THAT(of("7"), testing::IsSupersetOf({"HOME=/home/ada", "USER=ada", "LOGNAME=ada"}));
  EXPECT_THAT(of("8"), testing::Not(testing::Contains(testing::StartsWith("USER="))));
}

TEST_F(Commands, InheritNoBlockedSignals) {
  EXPECT_EQ(Call(StartRequest({"grep", "SigBlk", "/proc/self/status"})).out,
            "SigBlk:\t0000000000000000\n");
}

TEST_F(Commands, AreScheduledAsUsualWhileTheAgentLetsAWriterRunOn) {
  const auto policy = [] { return sched_getscheduler(0) & ~SCHED_RESET_ON_FORK; };
  loop_->ExpectMore();
  const Fd idle = Connect();
  ASSERT_TRUE(loop_->RunUntilReady(idle.get(), EPOLLOUT, After(60s)));
  ASSERT_EQ(policy(), SCHED_BATCH);
  const auto task = Must(tasks_->Start(StartRequest({"sleep", "100"}).start(), -1));
  groups_.insert(task->pid());
  EXPECT_EQ(sched_getscheduler(task->pid()), SCHED_OTHER);
  RunFor(5ms);
  EXPECT_EQ(policy(), SCHED_OTHER);
}

TEST_F(Commands, ThatCannotStartNameTheCause) {
  const auto expect = [&](const agent::Request& request, agent::Error::Code code, auto text) {
    const agent::Error error = Call(request).last.error();
    EXPECT_EQ(error.code(), code) << text;
    EXPECT_THAT(error.message(), HasSubstr(text));
  };
  expect(StartRequest({"no-such-program"}), agent::Error::NOT_FOUND, "run no-such-program");
  expect(StartRequest({"/dev/null"}), agent::Error::INVALID_ARGUMENT, "Permission denied");
  expect(StartRequest({}), agent::Error::INVALID_ARGUMENT, "empty");
  expect(StartRequest({"echo", {"a\0b", 3}}), agent::Error::INVALID_ARGUMENT, "NUL");
  agent::Request request = StartRequest({"true"});
  request.mutable_start()->mutable_config()->set_working_directory("/absent");
  expect(request, agent::Error::INVALID_ARGUMENT, "/absent: No such file");
  request.mutable_start()->mutable_config()->set_user("nemo");
  expect(request, agent::Error::INVALID_ARGUMENT, "no user \"nemo\"");
  EXPECT_EQ(List().entries_size(), 0);
}

TEST_F(Commands, TakeMoreInputThanAPipeHolds) {
  agent::Request request = StartRequest({"wc", "-c"});
  request.mutable_start()->set_keep_input_open(true);
  const Fd stream = Begin(request);
  const uint32_t pid = Next(stream).started().pid();
  const Fd input = Begin(Input(pid, std::string(3'000'000, 'x')));
  EXPECT_TRUE(Rest(input).last.has_done());
  request.mutable_close_input()->set_pid(pid);
  EXPECT_TRUE(Call(request).last.has_done());
  EXPECT_EQ(Rest(stream).out, "3000000\n");
  EXPECT_EQ(Call(Input(pid, "late")).last.error().code(), agent::Error::NOT_FOUND);
}

TEST_F(Commands, ThatReadNothingHoldUpOnlyTheirInput) {
  agent::Request request = StartRequest({"sleep", "100"});
  request.mutable_start()->set_keep_input_open(true);
  const uint32_t pid = Next(Begin(request)).started().pid();
  const std::string data(3 << 20, 'x');
  const Fd first = Begin(Input(pid, data));
  const Fd second = Begin(Input(pid, data));
  EXPECT_EQ(Call(Input(pid, data)).last.error().code(), agent::Error::RESOURCE_EXHAUSTED);
  EXPECT_TRUE(Silent(first));
  Signal(pid, SIGKILL);
  EXPECT_THAT(Rest(second).last.error().message(), HasSubstr("is closed"));
}

TEST_F(Commands, WaitForASlowReaderAndLoseNothing) {
  const Fd slow = Begin(Shell("head -c 20000000 /dev/zero; touch finished"));
  EXPECT_EQ(Call(Shell("echo meanwhile")).out, "meanwhile\n");
  RunFor(300ms);
  EXPECT_FALSE(Exists(Path("/work/finished")));
  EXPECT_EQ(Rest(slow).out.size(), 20'000'000);
}

TEST_F(Commands, AreNotSlowedForOneReaderByAnother) {
  const Fd slow = Begin(Shell("until [ -e go ]; do sleep 0.01; done; head -c 20000000 /dev/zero"));
  const Fd quick = Begin(Attach(Next(slow).started().pid()));
  EXPECT_TRUE(Next(quick).has_started());
  Must(WriteFile(Path("/work/go"), ""));
  EXPECT_EQ(Rest(quick).out.size(), 20'000'000);
  const Replies cut = Rest(slow);
  EXPECT_LT(cut.out.size(), 2 * Task::kMaxLagBytes);
  EXPECT_EQ(cut.last.error().code(), agent::Error::RESOURCE_EXHAUSTED);
}

TEST_F(Commands, ThatFailBringOnACheckupWhoseNewsIsToldOnce) {
  agent::Request request;
  request.mutable_watch();
  const Fd earlier_husk = Begin(request);
  request.mutable_watch()->set_incidents(true);
  const Fd husk = Begin(request);
  for (const auto kind : {agent::Incident::OUT_OF_DISK, agent::Incident::OUT_OF_MEMORY}) {
    machine_.incidents.push_back(kind);
    Call(StartRequest({"false"}));
    EXPECT_EQ(Next(husk).incident().kind(), kind);
  }
  EXPECT_TRUE(Silent(husk) && Silent(earlier_husk));
}

TEST_F(Commands, RunOnWithNoReaderAndKeepTheirLatestOutput) {
  const uint32_t pid = Next(Begin(Shell("seq 1000000; exit 7"))).started().pid();
  RunUntil([&] { return List().entries().empty(); });
  const Replies result = Call(Attach(pid));
  EXPECT_EQ(result.out.size(), OutputBuffer::kMaxBytes);
  EXPECT_THAT(result.out, EndsWith("\n999999\n1000000\n"));
  EXPECT_EQ(result.last.exited().code(), 7);
  EXPECT_EQ(Call(Attach(pid)).last.error().code(), agent::Error::NOT_FOUND);
}

TEST_F(Commands, KeepTheirResultsThoughTheseWereSentToAClientThatHasGone) {
  std::vector<uint32_t> pids;
  for (size_t i = 0; i <= TaskTable::kMaxExits; ++i) {
    const Fd client = Begin(StartRequest({"echo", Cat(i)}));
    pids.push_back(Next(client).started().pid());
    Rest(client);
  }
  EXPECT_EQ(Call(Attach(pids[0])).last.error().code(), agent::Error::NOT_FOUND);
  for (size_t i = 1; i < pids.size(); ++i) {
    const Replies result = Call(Attach(pids[i]));
    EXPECT_EQ(result.out, Cat(i, "\n"));
    EXPECT_TRUE(result.last.has_exited());
  }
}

TEST_F(Commands, KeepOutputThatWasSentToAClientThatWentBeforeTheirEnd) {
  Fd client = Begin(Shell("echo early; exec sleep 100"));
  const pid_t pid = static_cast<pid_t>(Next(client).started().pid());
  Next(client);
  client = Fd();
  const auto is_listed = [&] { return List().ByteSizeLong() > 0; };
  ASSERT_TRUE(is_listed());
  kill(pid, SIGKILL);
  while (is_listed()) continue;
  EXPECT_EQ(Call(Attach(pid)).out, "early\n");
}

TEST_F(Commands, AreKilledAtTheirTimeoutWithTheirDescendantsUnlessTheyHaveEnded) {
  const auto timed = [](const char* script) {
    agent::Request request = Shell(script);
    request.mutable_start()->set_timeout_ms(1000);
    return request;
  };
  const pid_t daemon = std::stoi(Call(timed("sleep 100 & echo $!")).out);
  const Replies result = Call(timed("setsid sleep 100 & echo $!; wait"));
  EXPECT_EQ(result.last.exited().signal(), SIGKILL);
  RunUntil([&] {
    const Result<std::string> stat = ReadFile(Cat("/proc/", std::stoi(result.out), "/stat"));
    return !stat || stat->find(") Z ") != std::string::npos;
  });
  EXPECT_THAT(Must(ReadFile(Cat("/proc/", daemon, "/stat"))), HasSubstr(") S "));
}

TEST_F(Commands, ThatAreEndedNeverSeeAChildDieAndCarryOn) {
  // Signalling the later groups takes long enough for the shell to notice the first one's end.
  const std::string script = R"(
      setsid sleep 100 & first=$!
      for i in $(seq 50); do setsid sleep 100 & done
      until [ $(cut -d' ' -f5 /proc/$!/stat) = $! ]; do :; done
      echo ready; wait $first; echo carried on)";
  for (const int signal : {SIGTERM, SIGKILL}) {
    const Fd client = Begin(Shell(script));
    const uint32_t pid = Next(client).started().pid();
    ASSERT_EQ(Next(client).output().out(), "ready\n");
    Signal(pid, signal);
    const Replies result = Rest(client);
    EXPECT_EQ(result.out, "");
    EXPECT_EQ(result.last.exited().signal(), signal);
  }
}

TEST_F(Commands, ReturnAtOnceThoughADescendantHoldsTheirPipes) {
  const Replies result = Call(Shell(R"(
      (until [ -e go ]; do sleep 0.01; done; seq 100000 && touch survived) &
      head -c 300000 /dev/zero)"));
  EXPECT_EQ(result.out.size(), 300'000);
  EXPECT_TRUE(result.last.has_exited());
  Must(WriteFile(Path("/work/go"), ""));
  RunUntil([&] { return Exists(Path("/work/survived")); });
}

TEST_F(Commands, AreListedAttachedToAndSignalledAsAGroup) {
  agent::Request request = Shell("(trap '' TERM; echo ready; exec sleep 100) & wait");
  request.mutable_start()->mutable_config()->set_tag("mine");
  const Fd first = Begin(request);
  const uint32_t pid = Next(first).started().pid();
  EXPECT_EQ(Next(first).output().out(), "ready\n");
  const Fd second = Begin(Attach(pid));
  EXPECT_EQ(Next(second).started().pid(), pid);
  EXPECT_EQ(List().entries(0).config().tag(), "mine");

  EXPECT_EQ(Signal(pid, 1000).error().code(), agent::Error::INVALID_ARGUMENT);
  EXPECT_TRUE(Signal(pid, SIGTERM).has_done());
  EXPECT_EQ(Rest(first).last.exited().code(), 128 + SIGTERM);
  EXPECT_EQ(Rest(second).last.exited().signal(), SIGTERM);
  EXPECT_TRUE(Signal(pid, SIGKILL).has_done()) << "the group still has a member";
  EXPECT_EQ(Signal(0, 0).error().code(), agent::Error::NOT_FOUND);
}

TEST_F(Commands, AreNotHeldUpByHalfARequest) {
  const std::string frame = EncodeFrame(Shell("echo late").SerializeAsString());
  const Fd stalled = Connect();
  SendBytes(stalled, frame.substr(0, 6));
  EXPECT_EQ(Call(Shell("echo prompt")).out, "prompt\n");
  SendBytes(stalled, frame.substr(6));
  EXPECT_EQ(Rest(stalled).out, "late\n");
}

TEST_F(Commands, ThatAreUnknownOrMalformedGetAnError) {
  const auto answer = [&](const std::string& bytes) {
    const Fd socket = Connect();
    SendBytes(socket, bytes);
    return Rest(socket).last.error();
  };
  // Field 1000, a request from some later version.
  EXPECT_EQ(answer(EncodeFrame({"\xc2\x3e\0", 3})).code(), agent::Error::UNIMPLEMENTED);
  EXPECT_THAT(answer(EncodeFrame("\xff\xff")).message(), HasSubstr("malformed"));
  EXPECT_THAT(answer("\xff\xff\xff\xff").message(), HasSubstr("over the limit"));
}

}  // namespace
}  // namespace ramet::guest
