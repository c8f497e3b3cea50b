#include "shim/husk/vmm/vmm_process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "lib/base/log.h"
#include "lib/base/random.h"
#include "shim/husk/vmm/spawn.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxReplyBytes = size_t{64} << 10;
constexpr size_t kMaxSnapshotBytes = size_t{256} << 20;
constexpr auto kStartTimeout = 60s;
constexpr auto kCopyTimeout = 10min;
constexpr auto kExitTimeout = 60s;

std::string DirectoryOf(const Options& options, const std::string& name) {
  return Cat(options.run_directory, "/vmms/", name);
}

std::string SocketIn(const std::string& directory) { return directory + "/socket"; }

// Listens at `path`, or connects to it.
Result<Fd> UnixSocket(const std::string& path, bool listener) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return Fail(path, " is too long for a socket");
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  Fd fd = TRY(Own(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  if (listener ? bind(fd.get(), generic, sizeof address) < 0 || listen(fd.get(), SOMAXCONN) < 0
               : connect(fd.get(), generic, sizeof address) < 0) {
    return Errno(listener ? "listen at " : "reach the VMM at ", path);
  }
  return fd;
}

}  // namespace

VmmProcess::VmmProcess(const Options& options, std::string name)
    : name_(std::move(name)), directory_(DirectoryOf(options, name_)), cgroup_(options, name_) {}

VmmProcess::~VmmProcess() {
  if (process_) {
    process_->Kill();
    (void)process_->Wait(After(kExitTimeout));
  }
  cgroup_.Remove();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

Result<std::unique_ptr<VmmProcess>> VmmProcess::Spawn(const Options& options, Network& network) {
  std::unique_ptr<VmmProcess> vmm(new VmmProcess(options, Hex(TRY(RandomBytes(8)))));
  // No two living VMMs have one slot, as that names their taps.
  TRY(vmm->Launch({options.vmm, Cat(options.first_vmm_uid + network.slot())}, network.TakeTap()));
  return vmm;
}

Result<std::unique_ptr<VmmProcess>> VmmProcess::SpawnKeeper(const Options& options) {
  std::unique_ptr<VmmProcess> keeper(new VmmProcess(options, kKeeperName));
  TRY(keeper->Launch({options.vmm, Cat(options.first_vmm_uid - 1), "keep"}, Fd()));
  TRY(keeper->cgroup_.LiftLimits());
  return keeper;
}

Result<> VmmProcess::Launch(const std::vector<std::string>& argv, Fd tap) {
  {
    TRY(MakeDirectories(directory_));
    const Fd cgroup = TRY(cgroup_.Create());
    const Fd log = TRY(Open(log_path(), O_RDWR | O_CREAT));
    const Fd listener = TRY(UnixSocket(SocketIn(directory_), /*listener=*/true));
    static_assert(vmm::LISTENER == 3 && vmm::TAP == 5);
    const std::array fds = {-1, log.get(), log.get(), listener.get(), -1, tap.get()};
    process_ = TRY(SpawnAsInit(argv, fds, cgroup));
  }
  // If other pods leave the node short, the kernel ends those first, since they can be restarted.
  // The kubelet has -999, and the best protected pods -997.
  TRY(WriteFile(Cat("/proc/", process_->pid(), "/oom_score_adj"), "-998"));
  // Any reply shows that it is ready.
  if (const auto reply = Call({}, {}, After(kStartTimeout)); !reply) {
    return Fail("the VMM did not start (", reply.error().message, "): ", ExitReason());
  }
  return {};
}

Result<Fd> VmmProcess::Dial(const Options& options, const std::string& name) {
  return UnixSocket(SocketIn(DirectoryOf(options, name)), /*listener=*/false);
}

Result<std::unique_ptr<VmmProcess>> VmmProcess::Adopt(const Options& options,
                                                      const std::string& name) {
  std::unique_ptr<VmmProcess> vmm(new VmmProcess(options, name));
  Result<Process> process = vmm->cgroup_.FindProcess();
  if (!process) return Fail(process.error().message, ": ", vmm->ExitReason());
  vmm->process_ = *std::move(process);
  return vmm;
}

void VmmProcess::Sweep(const Options& options, const std::set<std::string>& adopted,
                       bool spare_guests) {
  vmm::Request inspect;
  inspect.mutable_inspect();
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator(options.run_directory + "/vmms", ignored)) {
    const std::string name = entry.path().filename();
    if (adopted.contains(name)) continue;
    Result<std::unique_ptr<VmmProcess>> vmm = Adopt(options, name);
    if (!vmm || !spare_guests) continue;
    const Result<vmm::Reply> reply = (*vmm)->Call(inspect, {}, After(kStartTimeout));
    if (reply && !reply->has_usage()) continue;
    LogWarning("leaving process ", (*vmm)->process_->pid(), " to run: it has a guest, and may be ",
               "the VM of a corrupt record");
    std::ignore = vmm->release();
  }
}

Result<Fd> VmmProcess::Send(const vmm::Request& request, std::span<const int> fds,
                            Deadline deadline) const {
  Fd socket = TRY(UnixSocket(SocketIn(directory_), /*listener=*/false));
  TRY(SendFrame(socket.get(), request.SerializeAsString(), deadline, fds));
  return socket;
}

Result<vmm::Reply> VmmProcess::Call(const vmm::Request& request, std::span<const int> fds,
                                    Deadline deadline, std::vector<Fd>* reply_fds,
                                    Fd* connection) const {
  const Fd socket = TRY(Send(request, fds, deadline));
  if (connection != nullptr) *connection = TRY(Duplicate(socket.get()));
  const size_t limit = request.has_capture() ? kMaxSnapshotBytes : kMaxReplyBytes;
  return ReceiveMessage<vmm::Reply>(socket.get(), limit, deadline, reply_fds)
      .In("wait for the VMM");
}

Result<Fd> VmmProcess::ConnectToAgent() const {
  auto [near, far] = TRY(SocketPair(SOCK_STREAM));
  vmm::Request request;
  request.mutable_connect();
  // A failure shows as the end of the stream, so there is no need to wait for the reply.
  TRY(Send(request, std::array{far.get()}, After(kStartTimeout)));
  return std::move(near);
}

void VmmProcess::Stop() const {
  vmm::Request request;
  request.mutable_stop();
  if (Send(request, {}, After(kExitTimeout)) && Poll(exit_fd(), POLLIN, After(kCopyTimeout)))
    return;
  process_->Kill();
  (void)Poll(exit_fd(), POLLIN, After(kExitTimeout));
}

std::string VmmProcess::ExitReason() const {
  if (cgroup_.KilledForMemory()) return "its VMM was killed, as its node ran out of memory";
  const Result<int> code = process_ ? process_->Wait(Clock::now()) : Result<int>(0);
  if (code && *code == 128 + SIGSYS) return "its VMM was killed for a forbidden system call";
  if (code && *code > 128) return Cat("its VMM was killed by signal ", *code - 128);

  const Result<std::string> log = ReadFile(log_path());
  std::string_view end = log ? std::string_view(*log) : "";
  // A panic's cause is in its first line, and a long trace follows that.
  if (const size_t panic = end.rfind("Kernel panic"); panic != std::string_view::npos) {
    end = end.substr(panic, end.find('\n', panic) - panic);
  }
  const std::string words = Printable(end);
  return words.empty() ? "it left no message" : words;
}

}  // namespace ramet::husk
