#include "test/bench/node/io.h"

#include <sys/socket.h>

#include "lib/base/socket.h"
#include "test/bench/node/meter.h"
#include "test/bench/node/samples.h"

namespace ramet::bench {
namespace {

constexpr uint16_t kStreamPort = 7000;
constexpr size_t kStreamBytes = size_t{32} << 20;
constexpr size_t kBlockBytes = size_t{128} << 10;
constexpr size_t kOutputBytes = size_t{16} << 20;

// It reads a connection to its end. If that brought the whole stream it answers with one byte, and
// if it brought nothing, with the stream.
constexpr const char* kStreamServer = R"(
import os, socket, sys
port, size, block_size = map(int, sys.argv[1:])
server, block = socket.create_server(("", port)), bytearray(block_size)
if os.fork():
    os._exit(0)
while True:
    with server.accept()[0] as client:
        received = sum(iter(lambda: client.recv_into(block), 0))
        if received == size:
            client.sendall(b".")
        elif received == 0:
            for _ in range(size // block_size):
                client.sendall(block)
)";

// Sends that many bytes on a new connection, and reads the answer to its end.
Result<> Exchange(husk::Address address, size_t sent, size_t expected) {
  const Fd fd = TRY(Own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  // As the husk connects to a Service's port, so the firewall needn't be opened.
  SetOption(fd, SOL_IP, IP_TRANSPARENT, 1);
  const timeval patience{.tv_sec = std::chrono::seconds(kPatience).count()};
  for (const int timeout : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    SetOption(fd, SOL_SOCKET, timeout, patience);
  }
  const sockaddr_in guest = husk::SocketAddress(address, kStreamPort);
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&guest), sizeof guest) < 0) {
    return Errno("connect to the guest");
  }
  std::string block(kBlockBytes, 'x');
  for (size_t done = 0; done < sent; done += block.size()) TRY(WriteAll(fd.get(), block));
  shutdown(fd.get(), SHUT_WR);
  size_t received = 0;
  while (const ssize_t count = recv(fd.get(), block.data(), block.size(), 0)) {
    if (count < 0) return Errno("read from the guest");
    received += count;
  }
  if (received != expected) return Fail("the guest sent ", received, " bytes, not ", expected);
  return {};
}

// `head` writes as most programs do, through the C library's buffer.
Result<> ReadOutput(const Dial& guest) {
  size_t received = 0;
  TRY(Stream(guest, {"head", "-c", Cat(kOutputBytes), "/dev/zero"},
             [&](std::string_view bytes) { received += bytes.size(); }));
  if (received != kOutputBytes) return Fail("the command's output had ", received, " bytes");
  return {};
}

Result<> SamplePass(const std::string& name, const Dial& guest, husk::Address address,
                    const std::string& file) {
  const auto command = [&](const std::vector<std::string>& argv) {
    return [&guest, argv] { return Stream(guest, argv, [](std::string_view) {}); };
  };
  const std::vector<std::pair<const char*, std::function<Result<>()>>> steps = {
      {"command", command({"true"})},
      {"tcp_in", [&] { return Exchange(address, kStreamBytes, 1); }},
      {"tcp_out", [&] { return Exchange(address, 0, kStreamBytes); }},
      {"output", [&] { return ReadOutput(guest); }},
      {"disk_write",
       command({"dd", "if=/dev/zero", "of=" + file, "oflag=direct", "bs=1M", "count=64"})},
      {"disk_read", command({"dd", "if=" + file, "of=/dev/null", "iflag=direct", "bs=1M"})},
      {"disk_small_reads",
       command({"dd", "if=" + file, "of=/dev/null", "iflag=direct", "bs=4k", "count=4096"})}};
  for (const auto& [step, run] : steps) {
    const auto timed = [&run = run]() -> Result<double> {
      const auto start = Clock::now();
      TRY(run());
      return MillisSince(start);
    };
    Sample(Cat(name, ".", step, "_ms"), TRY(Metered(Cat(name, ".", step), timed).In(step)));
  }
  return {};
}

}  // namespace

Result<> SampleIo(const std::string& name, const Dial& guest, husk::Address address, int rounds) {
  TRY(Run(guest,
          {"python3", "-c", kStreamServer, Cat(kStreamPort), Cat(kStreamBytes), Cat(kBlockBytes)}));
  for (int round = 0; round <= rounds; ++round) {
    TRY(SamplePass(round == 0 ? name + ".first" : name, guest, address, Cat("/file-", round)));
  }
  return {};
}

}  // namespace ramet::bench
