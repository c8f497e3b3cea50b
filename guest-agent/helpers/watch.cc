// The helpers that watch a directory. A watcher that the host polls is a background process, and
// its PID is its id.

#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>

#include "guest-agent/base/responses.h"
#include "guest-agent/helpers/entry.h"
#include "guest-agent/helpers/helper.h"
#include "lib/base/frame.h"

namespace ramet::guest {
namespace {

namespace fs = std::filesystem;
using agent::Errand;
using Change = agent::Changes::Change;

constexpr std::array<std::pair<uint32_t, Change::Kind>, 5> kKinds{{
    {IN_CREATE | IN_MOVED_TO, Change::CREATE},
    {IN_MODIFY, Change::WRITE},
    {IN_DELETE, Change::REMOVE},
    {IN_MOVED_FROM, Change::RENAME},
    {IN_ATTRIB, Change::CHMOD},
}};
constexpr size_t kMaxUnreadBytes = size_t{2} << 20;

class Watcher {
 public:
  Result<> Start(const Errand& request) {
    std::error_code error;
    root_ = fs::current_path(error) / request.path();
    with_entries_ = request.with_entries();
    recursive_ = request.number() > 1;
    fd_ = TRY(Own(inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "watch files"));
    return Add("", /*is_new=*/false);
  }

  int fd() const { return fd_.get(); }

  Result<> Read() {
    alignas(inotify_event) std::array<char, 16384> buffer;
    for (ssize_t count = 0; (count = read(fd(), buffer.data(), buffer.size())) > 0;) {
      for (const char* at = buffer.data(); at < buffer.data() + count;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(at);
        TRY(Handle(event));
        at += sizeof event + event.len;
      }
    }
    return {};
  }

  agent::Response TakeChanges() {
    unread_.mutable_changes();
    unread_bytes_ = 0;
    return std::exchange(unread_, {});
  }

 private:
  Result<> Add(const fs::path& directory, bool is_new) {
    const fs::path path = root_ / directory;
    const int watch = inotify_add_watch(
        fd(), path.c_str(), IN_ONLYDIR | IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB);
    // A subdirectory may have been deleted already, or be unreadable to the user.
    if (watch < 0 && !directory.empty() && errno != ENOSPC) return {};
    if (watch < 0) return Errno("watch ", path.string());
    directories_[watch] = directory;
    std::error_code error;
    for (fs::directory_iterator it(path, error); recursive_ && !error && it != end(it);
         it.increment(error)) {
      const fs::path name = directory / it->path().filename();
      // In a new directory, this entry was created before the watch was, so inotify never reports
      // it.
      if (is_new) TRY(Record(Change::CREATE, name));
      if (std::error_code ignored; is_directory(it->symlink_status(ignored)))
        TRY(Add(name, is_new));
    }
    return {};
  }

  Result<> Handle(const inotify_event& event) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) return Overflow();
    if ((event.mask & IN_IGNORED) != 0) directories_.erase(event.wd);
    if (event.len == 0 || !directories_.contains(event.wd)) return {};
    const fs::path name = directories_[event.wd] / event.name;
    for (const auto& [mask, kind] : kKinds) {
      if ((event.mask & mask) == 0) continue;
      TRY(Record(kind, name));
      if (recursive_ && kind == Change::CREATE && (event.mask & IN_ISDIR) != 0) {
        TRY(Add(name, /*is_new=*/(event.mask & IN_CREATE) != 0));
      }
    }
    return {};
  }

  Result<> Record(Change::Kind kind, const fs::path& name) {
    Change& change = *unread_.mutable_changes()->add_changes();
    change.set_kind(kind);
    change.set_path(name.string());
    if (with_entries_) {
      if (auto entry = DescribeFully(root_ / name)) *change.mutable_entry() = *std::move(entry);
    }
    unread_bytes_ += change.ByteSizeLong() + 4;
    return unread_bytes_ > kMaxUnreadBytes ? Overflow() : Result<>();
  }

  static Error Overflow() {
    return {"the watch fell too far behind, and has lost changes", ENOBUFS};
  }

  fs::path root_;
  bool recursive_ = false;
  bool with_entries_ = false;
  Fd fd_;
  std::map<int, fs::path> directories_;
  agent::Response unread_;
  size_t unread_bytes_ = 0;
};

// Listens on the abstract Unix socket of the watcher with that PID, or connects to it.
Result<Fd> WatcherSocket(uint32_t pid, bool listener) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Cat("ramet-watcher-", pid).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  Fd fd = TRY(Own(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  if (!listener && connect(fd.get(), generic, sizeof address) < 0) {
    return Error{Cat("there is no watcher ", pid), ENOENT};
  }
  if (listener && (bind(fd.get(), generic, sizeof address) < 0 || listen(fd.get(), 16) < 0)) {
    return Errno("listen for polls");
  }
  return fd;
}

Result<agent::Response> StreamChanges(Watcher& watcher) {
  TRY(SendStarted());
  for (;;) {
    std::array<pollfd, 2> fds{{{kHost, POLLIN, 0}, {watcher.fd(), POLLIN, 0}}};
    TRY(Poll(fds, kNoDeadline));
    if (fds[0].revents != 0) return DoneResponse();
    TRY(watcher.Read());
    TRY(Send(watcher.TakeChanges()));
  }
}

Result<agent::Response> AwaitPolls(Watcher& watcher) {
  // The watcher goes on in a child, because a sandbox never counts as idle while a helper runs.
  const pid_t child = fork();
  if (child < 0) return Errno("start a watcher");
  if (child > 0) _exit(EXIT_SUCCESS);
  const Fd listener = TRY(WatcherSocket(getpid(), /*listener=*/true));
  TRY(SendStarted());
  dup2(STDERR_FILENO, kHost);
  for (Result<> healthy;;) {
    std::array<pollfd, 2> fds{
        {{listener.get(), POLLIN, 0}, {healthy ? watcher.fd() : -1, POLLIN, 0}}};
    TRY(Poll(fds, kNoDeadline));
    if (healthy) healthy = watcher.Read();
    if (fds[0].revents == 0) continue;
    const Fd poller(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto asked = ReceiveMessage<Errand>(poller.get(), 4096, After(std::chrono::seconds(10)));
    if (!asked) continue;
    if (asked->kind() == Errand::STOP_WATCHER) {
      (void)Send(DoneResponse(), poller.get());
      _exit(EXIT_SUCCESS);
    }
    (void)Send(healthy ? watcher.TakeChanges() : ErrorResponse(healthy.error()), poller.get());
  }
}

}  // namespace

Result<agent::Response> RunWatchHelper(const Errand& request) {
  if (request.kind() == Errand::POLL_WATCHER || request.kind() == Errand::STOP_WATCHER) {
    const Fd watcher = TRY(WatcherSocket(request.number(), /*listener=*/false));
    const Deadline deadline = After(std::chrono::seconds(30));
    TRY(SendFrame(watcher.get(), request.SerializeAsString(), deadline));
    return ReceiveMessage<agent::Response>(watcher.get(), kMaxAgentFrameBytes, deadline);
  }
  Watcher watcher;
  TRY(watcher.Start(request));
  return request.kind() == Errand::WATCH ? StreamChanges(watcher) : AwaitPolls(watcher);
}

}  // namespace ramet::guest
