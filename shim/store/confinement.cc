#include "shim/store/confinement.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <bitset>
#include <filesystem>
#include <mutex>

#include "lib/base/file.h"
#include "lib/base/process.h"
#include "lib/base/retry.h"
#include "shim/store/system_calls.h"

namespace ramet::store {
namespace {

using Words = std::vector<std::string>;

constexpr size_t kMaxJobs = 1024;
constexpr size_t kMaxJobOutputBytes = size_t{16} << 20;
constexpr std::chrono::milliseconds kCheckInterval{200};
constexpr std::chrono::seconds kDeathTimeout{60};
constexpr const char* kCgroupPrefix = "pull-";
// Descriptors of bwrap's.
constexpr const char* kArgumentsFd = "3";
constexpr const char* kFilterFd = "4";
constexpr const char* kCredentialsFd = "5";
constexpr const char* kAuthoritiesFd = "6";

std::mutex slots_mutex;
std::bitset<kMaxJobs> slots_in_use;

void RemoveCgroup(const std::string& path) {
  (void)WriteFile(path + "/cgroup.kill", "1");
  RetryUntil(After(kDeathTimeout), {std::chrono::milliseconds(1), kCheckInterval},
             [&] { return rmdir(path.c_str()) == 0 || errno != EBUSY; });
}

// A user ID and a cgroup that no other job has.
class Slot {
 public:
  explicit Slot(const ImageOptions& options) : options_(options) {
    const std::scoped_lock lock(slots_mutex);
    while (number_ < kMaxJobs && slots_in_use[number_]) ++number_;
    if (taken()) slots_in_use[number_] = true;
  }
  Slot(const Slot&) = delete;
  ~Slot() {
    if (!taken()) return;
    Empty();
    const std::scoped_lock lock(slots_mutex);
    slots_in_use[number_] = false;
  }

  bool taken() const { return number_ < kMaxJobs; }
  uid_t uid() const { return options_.first_uid + number_; }

  Result<> Admit(const Process& process) const {
    if (options_.cgroup.empty()) return {};
    TRY(MakeDirectories(cgroup()));
    TRY(WriteFile(cgroup() + "/memory.max", Cat(uint64_t{2} << 30)));
    TRY(WriteFile(cgroup() + "/cpu.max", "200000 100000"));
    TRY(WriteFile(cgroup() + "/pids.max", "256"));
    // A pull can be done again, so it is the first that the kernel ends for memory.
    TRY(WriteFile(Cat("/proc/", process.pid(), "/oom_score_adj"), "1000"));
    return WriteFile(cgroup() + "/cgroup.procs", Cat(process.pid()));
  }

  void Empty() const {
    if (!options_.cgroup.empty()) RemoveCgroup(cgroup());
  }

 private:
  std::string cgroup() const { return Cat(options_.cgroup, '/', kCgroupPrefix, number_); }

  const ImageOptions& options_;
  size_t number_ = 0;
};

void Put(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

// bwrap would otherwise make the directories on the way to it for root alone.
void PutMount(Words& words, const char* how, const std::string& path) {
  Put(words, {"--dir", std::filesystem::path(path).parent_path(), how, path, path});
}

Words ClientArguments(const ImageOptions& options, const Job& job) {
  Words words = {"--perms", "0444", "--file", kCredentialsFd, kJailCredentials};
  if (job.argv[0].starts_with('/')) PutMount(words, "--ro-bind", job.argv[0]);
  if (!options.registry_ca.empty()) {
    Put(words, {"--dir", std::filesystem::path(kJailAuthorities).parent_path()});
    Put(words, {"--perms", "0444", "--file", kAuthoritiesFd, kJailAuthorities});
  }
  Put(words, {"--size", Cat(64 << 20), "--perms", "1777", "--tmpfs", kJailHome});
  Put(words, {"--setenv", "HOME", kJailHome, "--setenv", "REGISTRY_AUTH_FILE", kJailCredentials});
  for (const char* path : {"/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/ssl/certs",
                           "/etc/containers", "/etc/docker/certs.d"}) {
    PutMount(words, "--ro-bind-try", path);
  }
  for (const std::string name : {"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy",
                                 "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    const char* value = secure_getenv(name.c_str());
    if (value == nullptr) continue;
    Put(words, {"--setenv", name, value});
    const std::string_view path = value;
    // What is under those two is there already, and could be a link, which can't be mounted on.
    if (name.starts_with("SSL") && path.starts_with('/') && !path.starts_with("/etc/ssl/certs") &&
        !path.starts_with("/usr/")) {
      PutMount(words, "--ro-bind-try", value);
    }
  }
  return words;
}

// As bwrap's --args takes them, which keeps a proxy's password out of its command line.
std::string JailArguments(const ImageOptions& options, const Job& job) {
  Words words = {"--unshare-ipc", "--unshare-pid", "--unshare-uts", "--die-with-parent",
                 "--new-session", "--clearenv",    "--seccomp",     kFilterFd};
  Put(words, {"--setenv", "PATH", "/usr/sbin:/usr/bin", "--setenv", "GOMAXPROCS", "4"});
  Put(words, {"--cap-drop", "ALL", "--ro-bind", "/usr", "/usr"});
  Put(words, {"--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"});
  // setpriv gives up these three.
  Put(words, {"--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"});
  if (!job.read_only.empty()) Put(words, {"--cap-add", "CAP_DAC_OVERRIDE"});
  Put(words, job.credentials ? ClientArguments(options, job) : Words{"--unshare-net"});
  for (const std::string& path : job.read_only) PutMount(words, "--ro-bind", path);
  for (const std::string& path : job.writable) PutMount(words, "--bind", path);
  Put(words, {"--remount-ro", "/"});
  std::string arguments;
  for (const std::string& word : words) arguments += word + '\0';
  return arguments;
}

Words JailCommand(const Job& job, uid_t uid) {
  Words argv = {"bwrap", "--args", kArgumentsFd, "--"};
  const char* kept = job.read_only.empty() ? "-all" : "-all,+dac_override";
  Put(argv,
      {"setpriv", Cat("--reuid=", uid), Cat("--regid=", uid), "--clear-groups",
       Cat("--bounding-set=", kept), Cat("--inh-caps=", kept), Cat("--ambient-caps=", kept), "--"});
  Put(argv, job.argv);
  return argv;
}

Result<Fd> FileInMemory(const std::function<Result<>(const Fd&)>& fill) {
  Fd file = TRY(Own(memfd_create("ramet-job", MFD_CLOEXEC), "make a file in memory"));
  TRY(fill(file));
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

Result<Fd> TextInMemory(std::string_view text) {
  return FileInMemory([&](const Fd& file) { return WriteAll(file.get(), text); });
}

// Read for each job, so that a new authority needs no new husk.
Result<Fd> AuthoritiesInMemory(const std::string& path) {
  const Result<std::string> text = ReadFile(path);
  if (!text) return Error{"the registries' authorities: " + text.error().message, EIO};
  // Go would miss the first certificate behind a byte order mark.
  const size_t first = text->find("-----BEGIN CERTIFICATE-----");
  if (first == std::string::npos) return Error{path + " has no PEM certificate", EIO};
  return TextInMemory(text->substr(first));
}

// Changes the owner of a tree's directories, and with `files` of the rest.
Result<> GiveTree(const std::string& root, uid_t uid, gid_t gid, bool files) {
  if (lchown(root.c_str(), uid, gid) < 0) return Errno("change the owner of ", root);
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator it(root, error); !error && it != end(it);
       it.increment(error)) {
    const std::filesystem::file_status status = it->symlink_status(error);
    if (!is_directory(status) && !is_regular_file(status)) {
      return Fail("a jailed program left something that is not a plain file");
    }
    if ((files || is_directory(status)) && lchown(it->path().c_str(), uid, gid) < 0) {
      return Errno("change the owner of a file in ", root);
    }
  }
  if (error) return Error{Cat("read ", root, ": ", error.message()), error.value()};
  return {};
}

Result<> CheckFloor(const ImageOptions& options, const Job& job) {
  struct statvfs disk {};
  if (job.writable.empty() || statvfs(job.writable[0].c_str(), &disk) < 0) return {};
  if (disk.f_bavail * disk.f_frsize > options.keep_free_bytes) return {};
  return Error{"the node's disk is too full", ENOSPC};
}

// Reads its output and its errors until every process of the job has closed them.
Result<> Attend(const ImageOptions& options, const Job& job, std::array<pollfd, 2> streams,
                std::array<std::string, 2>& texts) {
  const Deadline deadline = After(job.timeout);
  while (streams[0].fd >= 0 || streams[1].fd >= 0) {
    for (pollfd& stream : streams) stream.revents = 0;
    const Result<> ready = Poll(streams, std::min(deadline, After(kCheckInterval)));
    if (!ready && ready.error().code != ETIMEDOUT) return ready;
    for (size_t i = 0; i < streams.size(); ++i) {
      if (streams[i].revents == 0) continue;
      std::array<char, 65536> buffer;
      const ssize_t count = read(streams[i].fd, buffer.data(), buffer.size());
      if (count > 0) texts[i].append(buffer.data(), count);
      if (count <= 0) streams[i].fd = -1;
      if (texts[i].size() > kMaxJobOutputBytes) return Fail(job.argv[0], " said too much");
    }
    if (job.take) TRY(job.take(std::exchange(texts[0], {})));
    TRY(CheckFloor(options, job));
    if (job.heard) job.heard(texts[0].size());
    if (job.check) TRY(job.check());
    if (Clock::now() >= deadline) return Error{job.argv[0] + " timed out", ETIMEDOUT};
  }
  return {};
}

// Only what the program itself objects to can be the fault of what it was given.
Error ExplainExit(const Job& job, int status, const std::string& said) {
  const std::string name = std::filesystem::path(job.argv[0]).filename();
  if (status > 128) return {Cat(name, " was killed by signal ", status - 128), EINTR};
  Error error{Cat(name, " failed: ", Printable(said, 1500)), kProgramFailed};
  const auto has = [&](const char* text) { return said.find(text) != std::string::npos; };
  if (said.starts_with("bwrap: ") || said.starts_with("setpriv: ") || has("nput/output error")) {
    error.code = EIO;
  }
  if (has("annot allocate memory") || has("out of memory") ||
      has("esource temporarily unavailable")) {
    error.code = ENOMEM;
  }
  if (has("o space left on device") || has("isk quota exceeded")) error.code = ENOSPC;
  return error;
}

Result<std::string> RunInSlot(const ImageOptions& options, const Job& job, const Slot& slot) {
  const Fd filter = TRY(FileInMemory(
      [&](const Fd& file) { return WriteSystemCallFilter(file, job.credentials.has_value()); }));
  std::vector<Fd> files;
  if (job.credentials) {
    files.push_back(TRY(TextInMemory(*job.credentials)));
    if (!options.registry_ca.empty())
      files.push_back(TRY(AuthoritiesInMemory(options.registry_ca)));
  }
  const Fd input =
      TRY(FileInMemory([&](const Fd& file) { return WriteAll(file.get(), job.input); }));
  auto [out, its_out] = TRY(SocketPair(SOCK_STREAM));
  auto [err, its_err] = TRY(SocketPair(SOCK_STREAM));
  auto [gate, its_gate] = TRY(SocketPair(SOCK_STREAM));
  Command command{.argv = JailCommand(job, slot.uid()),
                  .fds = {input.get(), its_out.get(), its_err.get(), its_gate.get(), filter.get()}};
  for (const Fd& file : files) command.fds.push_back(file.get());
  command.fds.insert(command.fds.end(), job.fds.begin(), job.fds.end());
  const Process process = TRY(Process::Spawn(command));
  for (Fd* end : {&its_out, &its_err, &its_gate}) *end = Fd();

  // bwrap does nothing until it has read its arguments, so all that it starts is in the cgroup.
  Result<> attended = slot.Admit(process);
  std::array<std::string, 2> texts;
  if (attended) {
    const std::string arguments = JailArguments(options, job);
    send(gate.get(), arguments.data(), arguments.size(), MSG_NOSIGNAL);
    gate = Fd();
    attended = Attend(options, job, {{{out.get(), POLLIN, 0}, {err.get(), POLLIN, 0}}}, texts);
  }
  const Result<int> status = attended ? process.Wait(After(kDeathTimeout)) : attended.error();
  if (!status) {
    process.Kill();
    (void)process.Wait(After(kDeathTimeout));
    (void)Poll(err.get(), POLLRDHUP, After(kDeathTimeout));
    return status.error();
  }
  if (*status != 0) return ExplainExit(job, *status, texts[1]);
  return std::move(texts[0]);
}

}  // namespace

Result<std::string> RunConfined(const ImageOptions& options, const Job& job) {
  TRY(CheckFloor(options, job));
  const Slot slot(options);
  if (!slot.taken()) return Error{Cat("the node has ", kMaxJobs, " pulls under way"), EBUSY};

  // The files that are there stay closed to it, as they can be links to a snapshot's.
  for (const std::string& path : job.writable) {
    TRY(GiveTree(path, slot.uid(), slot.uid(), /*files=*/false));
  }
  std::string output = TRY(RunInSlot(options, job, slot));
  slot.Empty();
  for (const std::string& path : job.writable) {
    TRY(GiveTree(path, geteuid(), getegid(), /*files=*/true));
  }
  return output;
}

void EndConfined(const ImageOptions& options) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(options.cgroup, ignored)) {
    if (entry.path().filename().string().starts_with(kCgroupPrefix)) RemoveCgroup(entry.path());
  }
}

}  // namespace ramet::store
