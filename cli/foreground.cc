#include "cli/foreground.h"

#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "cli/output.h"
#include "lib/base/fd.h"
#include "lib/kube/values.h"

namespace ramet::cli {
namespace {

using namespace std::chrono_literals;

constexpr size_t kInputChunkBytes = size_t{256} << 10;
// Between SIGTERM and SIGKILL.
constexpr auto kGracePeriod = 2s;
// For the gateway to report a start or an end that is due.
constexpr auto kReportTime = 10s;

// Fills as much of `buffer` as is there to be read. Empty at the end.
Result<std::string_view> ReadInput(std::string& buffer) {
  size_t length = 0;
  while (length < buffer.size() &&
         Poll(STDIN_FILENO, POLLIN, length > 0 ? Clock::now() : kNoDeadline)) {
    const ssize_t count = read(STDIN_FILENO, buffer.data() + length, buffer.size() - length);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return Errno("read the input");
    if (count == 0) break;
    length += std::max<ssize_t>(count, 0);
  }
  return std::string_view(buffer).substr(0, length);
}

// Blocks the signals that would end us, but not those that we were told to ignore, as by nohup.
sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Threads report on output, input and signals, and the caller's thread decides.
class Foreground : public std::enable_shared_from_this<Foreground> {
 public:
  Foreground(const Gateway& gateway, ProcessSpec spec)
      : gateway_(gateway), spec_(std::move(spec)) {}

  Result<int> Run(Clock::duration timeout) {
    const sigset_t signals = BlockSignals();
    Spawn([this, signals] { CatchSignals(signals); });
    Spawn([this] { Follow(); });

    const State state = Await(timeout == 0s ? kNoDeadline : After(timeout),
                              [](const State& now) { return now.end || now.interruption; });
    if (state.end && !state.interruption) {
      if (*state.end || !state.pid) return *state.end;
      return Fail(state.end->error().message, "\nIf the sandbox is still running, the command ",
                  "may be too, as process ", *state.pid, '.');
    }
    TRY(Terminate().In("could not end the command, which may still be running"));
    if (state.interruption) return *state.interruption;
    Tell(
        Cat("error: the command was ended after its --timeout of ", kube::FormatDuration(timeout)));
    return kTimedOut;
  }

 private:
  struct State {
    std::optional<int64_t> pid;
    // How the stream of events ended.
    std::optional<Result<int>> end;
    // The first reason to end the process, as what Run is to return.
    std::optional<Result<int>> interruption;
    int signals = 0;
  };

  void Spawn(std::function<void()> work) {
    std::thread([self = shared_from_this(), work = std::move(work)] { work(); }).detach();
  }

  void Update(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  State Await(Deadline deadline, const std::function<bool(const State&)>& done) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return done(state_); });
    return state_;
  }

  void Interrupt(const Result<int>& outcome) {
    Update([&] { state_.interruption = state_.interruption.value_or(outcome); });
  }

  void CatchSignals(const sigset_t& signals) {
    for (int number = 0; sigwait(&signals, &number) == 0;) {
      Interrupt(128 + number);
      Update([&] { ++state_.signals; });
    }
  }

  void Follow() {
    const ProcessHooks hooks{
        .on_start = [&](int64_t pid) -> Result<> {
          Update([&] { state_.pid = pid; });
          if (spec_.takes_input) Spawn([this, pid] { Feed(pid); });
          return {};
        },
        .on_output = [&](int fd, std::string_view bytes) -> Result<> {
          const Result<> written = Write(fd, bytes);
          if (!written && written.error().code == EPIPE) Interrupt(128 + SIGPIPE);
          if (!written) Interrupt(written.error());
          return {};
        },
    };
    const Result<int> end = gateway_.Run(spec_, hooks);
    Update([&] { state_.end = end; });
  }

  // If some input is lost, the process is ended rather than shown an early end of file.
  void Feed(int64_t pid) {
    std::string buffer(kInputChunkBytes, '\0');
    const Result<> fed = [&]() -> Result<> {
      for (std::string_view bytes; !(bytes = TRY(ReadInput(buffer))).empty();) {
        const Result<> sent = gateway_.SendInput(pid, bytes);
        if (!sent) return sent.error().code == ENOTCONN ? Result<>() : sent;
      }
      return gateway_.CloseInput(pid);
    }();
    if (!fed) Interrupt(Fail("pass the input on: ", fed.error().message));
  }

  // A second signal cuts the waits short.
  Result<> Terminate() {
    const auto ended = [](const State& now) { return now.end || now.signals > 1; };
    const State state =
        Await(After(kReportTime), [&](const State& now) { return now.pid || ended(now); });
    if (!state.pid)
      return state.end ? Result<>() : Fail("the gateway has not said that it started");
    TRY(gateway_.Signal(*state.pid, "SIGTERM"));
    Await(After(kGracePeriod), ended);
    // Its children may have outlived it.
    TRY(gateway_.Signal(*state.pid, "SIGKILL"));
    Await(After(kGracePeriod), ended);
    return {};
  }

  const Gateway gateway_;
  const ProcessSpec spec_;
  // Guards `state_`.
  std::mutex mutex_;
  std::condition_variable changed_;
  State state_;
};

}  // namespace

Result<int> RunInForeground(const Gateway& gateway, const ProcessSpec& spec,
                            Clock::duration timeout) {
  return std::make_shared<Foreground>(gateway, spec)->Run(timeout);
}

}  // namespace ramet::cli
