// Packets from a guest, among all that the host's side of their connections can do.
#include "shim/vmm/devices/vsock.h"

#include <sys/socket.h>

#include "test/fuzz/driver.h"

namespace ramet {
namespace {

using vmm::FuzzDriver;

constexpr uint32_t kGuestPort = 1024;

void SendPacket(FuzzDriver& driver, Input& input) {
  const virtio_vsock_hdr header{.src_port = kGuestPort + input.Take() / 250U,
                                .dst_port = input.Take() % 6U,
                                .len = static_cast<uint32_t>(input.Number(32768)),
                                .op = static_cast<uint16_t>(input.Number(8)),
                                .buf_alloc = static_cast<uint32_t>(input.Number(65536)),
                                .fwd_cnt = static_cast<uint32_t>(input.Number(65536))};
  driver.Poke(0, vmm::BytesOf(header));
  driver.Offer(1, {{0, static_cast<uint32_t>(input.Number(49152))}});
}

}  // namespace

void Fuzz(const std::string& bytes) {
  Input input(bytes);
  std::unique_ptr<vmm::Vsock> device = Must(vmm::Vsock::Create());
  vmm::Vsock& vsock = *device;
  FuzzDriver driver(std::move(device), input.Take() % 2 == 0);
  std::array<Fd, 4> hosts;
  while (!input.empty()) {
    const uint8_t action = input.Take();
    Fd& host = hosts[action / 8 % hosts.size()];
    switch (action % 8) {
      case 0: {
        auto pair = Must(SocketPair(SOCK_STREAM));
        host = std::move(pair.first);
        driver.mmio().Kick([&] { vsock.Connect(std::move(pair.second), kGuestPort); });
        break;
      }
      case 1: {
        const std::string data(input.Take<uint16_t>(), 'x');
        send(host.get(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        break;
      }
      case 2: {
        std::string data(input.Take<uint16_t>(), '\0');
        recv(host.get(), data.data(), data.size(), MSG_DONTWAIT);
        break;
      }
      case 3:
        driver.Offer(0, {{0, static_cast<uint32_t>(input.Number(8192)), FuzzDriver::kWritable}});
        break;
      case 4:
        driver.Step(input);
        break;
      default:
        SendPacket(driver, input);
    }
    if (action < 192) driver.mmio().Kick();
  }
}

}  // namespace ramet
