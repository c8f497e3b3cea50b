#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "lib/base/process.h"
#include "proto/agent.pb.h"
#include "test/unit/results.h"

namespace ramet {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

TEST(Printable, EscapesAndKeepsTheEnd) {
  EXPECT_EQ(Printable(" a\r\n\x1b[2J\xff\n"), "a\\n\\x1b[2J\\xff");
  EXPECT_EQ(Printable("0123456789", 4), "...6789");
  EXPECT_EQ(Printable(" \n"), "");
}

TEST(File, ErrorsNameThePathAndLimit) {
  const auto directory = Must(TemporaryDirectory::Create());
  const std::string path = directory.path() + "/file";
  EXPECT_THAT(ErrorOf(ReadFile(path)), HasSubstr(path + ": No such file"));
  Must(ReplaceFile(path, "12345"));
  EXPECT_EQ(Must(ReadFile(path)), "12345");
  EXPECT_THAT(ErrorOf(ReadFile(path, 4)), HasSubstr("longer than 4"));
}

TEST(Frame, CarriesLargePayloadsAndDescriptors) {
  const auto pair = Must(SocketPair(SOCK_STREAM));
  const std::string payload(3 << 20, 'x');
  const Fd null = Must(Open("/dev/null", O_RDONLY));
  const std::jthread sender([&] {
    Must(SendFrame(pair.first.get(), payload, After(10s), std::array{null.get(), null.get()}));
  });
  std::vector<Fd> fds;
  EXPECT_EQ(Must(ReceiveFrame(pair.second.get(), payload.size(), After(10s), &fds)), payload);
  EXPECT_EQ(fds.size(), 2);
}

TEST(Frame, RefusesSilenceRubbishExcessAndClosure) {
  auto [near, far] = Must(SocketPair(SOCK_STREAM));
  EXPECT_EQ(ReceiveFrame(near.get(), 8, After(1ms)).error().code, ETIMEDOUT);
  Must(SendFrame(far.get(), "\xff\xff", After(1s)));
  EXPECT_EQ(ReceiveMessage<agent::Response>(near.get(), 8, After(1s)).error().code, EBADMSG);
  Must(WriteAll(far.get(), "\xff\xff\xff\xff"));
  EXPECT_EQ(ReceiveFrame(near.get(), 8, After(1s)).error().code, EMSGSIZE);
  far = Fd();
  EXPECT_EQ(ReceiveFrame(near.get(), 8, After(1s)).error().code, ECONNRESET);
}

TEST(RunProgram, PassesTextAsText) {
  EXPECT_EQ(Must(RunProgram({.argv = {"echo", "$HOME; *"}}, After(10s))), "$HOME; *\n");
  EXPECT_EQ(Must(RunProgram({.argv = {"printenv", "HOME"}, .env = {"HOME=x"}}, After(10s))), "x\n");
}

TEST(RunProgram, ReportsEachFailure) {
  EXPECT_THAT(ErrorOf(RunProgram({.argv = {"no-such-program"}}, After(10s))),
              HasSubstr("run no-such-program: No such file"));
  EXPECT_THAT(ErrorOf(RunProgram({.argv = {"cat", "/absent"}}, After(10s))), HasSubstr("/absent"));
  EXPECT_EQ(ErrorOf(RunProgram({.argv = {"sleep", "60"}}, After(20ms))), "sleep: timed out");
}

}  // namespace
}  // namespace ramet
