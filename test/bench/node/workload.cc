#include "test/bench/node/workload.h"

#include "lib/base/frame.h"
#include "proto/agent.pb.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

constexpr const char* kMark = "the source was here";

constexpr const char* kHolder = R"(
import mmap, time
while True:
    verb, *size = open("/run/ask").read().split()
    start = time.monotonic()
    if verb == "allocate":
        heap = mmap.mmap(-1, int(size[0]) << 20, flags=mmap.MAP_PRIVATE)
        heap.madvise(mmap.MADV_HUGEPAGE)
        pages, value = len(heap) // 4096, 0
    if verb == "read":
        assert heap[::4096] == bytes([value]) * pages
    elif verb != "ping":
        value += 1
        heap[::4096] = bytes([value]) * pages
    with open("/run/answer", "w") as answer:
        print(1000 * (time.monotonic() - start), file=answer)
)";

constexpr const char* kPython = R"(
import collections, json, re
rows = json.loads(json.dumps([{"id": i, "name": f"row {i}"} for i in range(5000)]))
assert sum(collections.Counter(re.sub(r"\d", "", row["name"]) for row in rows).values()) == 5000
)";

Result<Fd> Send(const Dial& guest, const agent::Request& request) {
  Fd stream = TRY(guest());
  TRY(SendFrame(stream.get(), request.SerializeAsString(), After(kPatience)));
  return stream;
}

Result<agent::Response> Next(const Fd& stream) {
  auto response =
      TRY(ReceiveMessage<agent::Response>(stream.get(), kMaxAgentFrameBytes, After(kPatience)));
  if (response.has_error()) return Fail("the agent: ", response.error().message());
  return response;
}

Result<Fd> Spawn(const Dial& guest, const std::vector<std::string>& argv, bool input = false) {
  agent::Request request;
  agent::Start& start = *request.mutable_start();
  start.mutable_config()->mutable_argv()->mutable_args()->Add(argv.begin(), argv.end());
  start.set_keep_input_open(input);
  return Send(guest, request);
}

Result<double> Ask(const Dial& guest, const std::string& what) {
  return std::stod(
      TRY(Run(guest, {"sh", "-c", "echo $1 >/run/ask; read a </run/answer; echo $a", "sh", what})));
}

}  // namespace

Result<> Stream(const Dial& guest, const std::vector<std::string>& argv,
                const std::function<void(std::string_view)>& take) {
  const Fd stream = TRY(Spawn(guest, argv));
  for (std::string err;;) {
    const agent::Response response = TRY(Next(stream).In(argv[0]));
    take(response.output().out());
    err += response.output().err();
    if (response.exited().code() != 0) return Fail(argv[0], " failed: ", Printable(err));
    if (response.has_exited()) return {};
  }
}

Result<std::string> Run(const Dial& guest, const std::vector<std::string>& argv) {
  std::string out;
  TRY(Stream(guest, argv, [&](std::string_view bytes) { out += bytes; }));
  return out;
}

Result<> Prepare(const Dial& guest) {
  TRY(Run(guest,
          {"sh", "-ec", "mkfifo /run/ask /run/answer; printf %s \"$1\" >/run/mark", "sh", kMark}));
  TRY(Next(TRY(Spawn(guest, {"python3", "-c", kHolder}))));
  TRY(Ask(guest, "ping"));
  return CheckMark(guest);
}

Result<> CheckMark(const Dial& guest) {
  const std::string found = TRY(Run(guest, {"/usr/bin/cat", "/run/mark"}));
  if (found != kMark) return Fail("a guest has the mark \"", Printable(found), "\"");
  return {};
}

Result<double> Allocate(const Dial& guest, int mebibytes) {
  return Ask(guest, Cat("allocate ", mebibytes));
}

Result<double> Overwrite(const Dial& guest) { return Ask(guest, "write"); }
Result<double> ReadBack(const Dial& guest) { return Ask(guest, "read"); }

Result<> RunPython(const Dial& guest) {
  TRY(Run(guest, {"python3", "-c", kPython}));
  return {};
}

Result<Conversation> Conversation::Start(const Dial& guest) {
  Conversation conversation;
  conversation.guest_ = guest;
  conversation.output_ = TRY(Spawn(guest, {"cat"}, /*input=*/true));
  conversation.pid_ = TRY(Next(conversation.output_)).started().pid();
  return conversation;
}

Result<double> Conversation::Echo() const {
  const auto start = Clock::now();
  agent::Request request;
  request.mutable_input()->set_pid(pid_);
  request.mutable_input()->set_data("x");
  const Fd input = TRY(Send(guest_, request));
  if (TRY(Next(output_)).output().out() != "x") return Fail("the echo is wrong");
  return MillisSince(start);
}

Result<double> Conversation::Talk(const std::stop_token& stop) const {
  double longest = 0;
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    longest = std::max(longest, TRY(Echo()));
  }
  return longest;
}

}  // namespace ramet::bench
