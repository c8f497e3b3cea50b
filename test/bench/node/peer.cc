#include "test/bench/node/peer.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "shim/husk/vmm/boot.h"
#include "test/bench/node/host.h"
#include "test/bench/node/io.h"
#include "test/bench/node/samples.h"
#include "test/bench/node/scenarios.h"

namespace ramet::bench {
namespace {

using namespace std::chrono_literals;

constexpr auto kPeerPatience = 2min;

template <typename Attempt>
auto Persist(const Attempt& attempt, Clock::duration interval) {
  for (const Deadline deadline = After(kPeerPatience);; std::this_thread::sleep_for(interval)) {
    if (auto result = attempt(); result || Clock::now() > deadline) return result;
  }
}

Dial DialOf(const Peer& peer) {
  return [&peer] { return peer.Dial(); };
}

Result<> BootGuest(Peer& peer, const store::Image& image) {
  TRY(peer.Boot());
  const Fd agent = TRY(Persist([&] { return peer.Dial(); }, 200ms).In("wait for the guest"));
  TRY(SendFrame(agent.get(), husk::BootRequest(image, {}).SerializeAsString(),
                After(kPeerPatience)));
  const auto booted = TRY(ReceiveMessage<agent::Response>(agent.get(), 4096, After(kPeerPatience)));
  if (!booted.has_done()) return Fail("the guest did not boot: ", booted.error().message());
  return Prepare(DialOf(peer));
}

Result<> BootDirtyGuest(Peer& peer, const store::Image& image) {
  TRY(BootGuest(peer, image));
  TRY(Allocate(DialOf(peer), kDirtyMebibytes));
  TRY(Run(DialOf(peer), {"sync"}));
  return {};
}

// The reset of the guest's vsock device can take the first connection with it.
Result<> RestoreAndCheck(Peer& child) {
  TRY(child.Restore());
  return Persist([&] { return CheckMark(DialOf(child)); }, 1ms);
}

Result<> ForkLive(const std::string& name, StartPeer start, const PeerSetup& setup,
                  const store::Image& image, int rounds) {
  const auto source = TRY(start(setup, 0));
  TRY(BootDirtyGuest(*source, image));
  for (int round = 1; round <= rounds; ++round) {
    const auto child = TRY(start(setup, round));
    const auto began = Clock::now();
    TRY(source->Save());
    Sample(name + ".a.pause_ms", MillisSince(began));
    TRY(RestoreAndCheck(*child));
    Sample(name + ".a.fork_ms", MillisSince(began));
  }
  return {};
}

Result<> RestoreFrozen(const std::string& name, StartPeer start, const PeerSetup& setup,
                       const store::Image& image, int rounds) {
  {
    const auto source = TRY(start(setup, 0));
    TRY(BootDirtyGuest(*source, image));
    TRY(source->Save());
  }
  std::this_thread::sleep_for(3s);
  const double before = TRY(UsedBytes());
  std::vector<std::unique_ptr<Peer>> children;
  for (int round = 1; round <= rounds; ++round) {
    Peer& child = *children.emplace_back(TRY(start(setup, round)));
    const auto began = Clock::now();
    TRY(RestoreAndCheck(child));
    Sample(name + ".b.fork_ms", MillisSince(began));
  }
  std::this_thread::sleep_for(3s);
  Sample(name + ".b.node_mib", Mebibytes((TRY(UsedBytes()) - before) / rounds));
  return {};
}

// Runs `measure` with directories and a disk of its own.
Result<> WithOwnFiles(PeerSetup setup, const store::Image& image,
                      const std::function<Result<>(const PeerSetup&)>& measure) {
  const TemporaryDirectory memory = TRY(TemporaryDirectory::Create(setup.directory));
  const TemporaryDirectory disk = TRY(TemporaryDirectory::Create(setup.options.state_directory));
  setup.directory = memory.path();
  setup.disk = disk.path() + "/disk";
  const Fd file = TRY(Open(setup.disk, O_WRONLY | O_CREAT, 0644));
  const store::Disk layered(image.disk, {});
  for (uint64_t at = 0; at < image.disk.bytes; at += store::kMiB) {
    std::string bytes(std::min(store::kMiB, image.disk.bytes - at), '\0');
    TRY(layered.Read(at, {bytes.data(), bytes.size()}));
    if (bytes.find_first_not_of('\0') != std::string::npos) TRY(WriteAllAt(file.get(), bytes, at));
  }
  if (truncate(setup.disk.c_str(), off_t{4} << 30) < 0) return Errno("grow ", setup.disk);
  return measure(setup);
}

// Joins the guest to the host, in the benchmark's own network namespace. Returns its address.
Result<husk::Address> LinkToHost(const Peer& peer) {
  const husk::Address network = TRY(husk::Cidr::Parse("192.0.2.0")).base;
  const auto set_up = [](const std::string& link, husk::Address address) {
    return std::vector<std::string>{"sh", "-ec", "ip address add $1/30 dev $0; ip link set $0 up",
                                    link, husk::FormatAddress(address)};
  };
  TRY(RunProgram({.argv = set_up(PeerTap(0), network + 1)}, After(kPeerPatience)));
  TRY(Run(DialOf(peer), set_up("eth0", network + 2)));
  return network + 2;
}

}  // namespace

Peer::~Peer() {
  if (!process_) return;
  process_->Kill();
  (void)process_->Wait(After(kPeerPatience));
}

Result<> Peer::Launch(const std::vector<std::string>& argv, const std::string& socket) {
  process_ = TRY(Process::Spawn({.argv = argv, .fds = {-1, STDERR_FILENO, STDERR_FILENO}}));
  control_ = TRY(Persist([&] { return Connect(socket); }, 50ms));
  return {};
}

Result<Fd> Peer::Connect(const std::string& socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.copy(address.sun_path, sizeof address.sun_path - 1);
  Fd fd = TRY(Own(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
    return Errno("connect to ", socket);
  }
  return fd;
}

Result<std::string> Peer::ReadUntil(const Fd& socket, std::string_view end) {
  std::string text;
  while (!text.ends_with(end)) {
    TRY(Poll(socket.get(), POLLIN, After(kPeerPatience)).In("wait for the VMM"));
    std::array<char, 1024> bytes;
    const ssize_t count = recv(socket.get(), bytes.data(), bytes.size(), MSG_PEEK);
    if (count <= 0) return Fail("the VMM closed its socket");
    const size_t had = text.size();
    text.append(bytes.data(), count);
    if (const size_t at = text.find(end); at != std::string::npos) text.resize(at + end.size());
    if (recv(socket.get(), bytes.data(), text.size() - had, 0) < 0) return Errno("read the VMM");
  }
  return text;
}

Result<> MeasurePeer(const std::string& name, StartPeer start, PeerSetup setup,
                     const store::Image& image, int rounds) {
  TRY(WithOwnFiles(setup, image, [&](const PeerSetup& own) {
    return ForkLive(name, start, own, image, (rounds + 1) / 2);
  }));
  setup.frozen = true;
  return WithOwnFiles(std::move(setup), image, [&](const PeerSetup& own) {
    return RestoreFrozen(name, start, own, image, 2 * rounds);
  });
}

Result<> MeasurePeerIo(const std::string& name, StartPeer start, PeerSetup setup,
                       const store::Image& image, int rounds) {
  return WithOwnFiles(std::move(setup), image, [&](const PeerSetup& own) -> Result<> {
    const auto peer = TRY(start(own, 0));
    TRY(BootGuest(*peer, image));
    return SampleIo(name + ".io", DialOf(*peer), TRY(LinkToHost(*peer)), rounds);
  });
}

}  // namespace ramet::bench
