// The transport, the queues, each device but vsock, and the tables that their limits read.
#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "shim/store/memfd.h"
#include "shim/vmm/devices/balloon.h"
#include "shim/vmm/devices/block.h"
#include "shim/vmm/devices/net.h"
#include "shim/vmm/devices/rng.h"
#include "shim/vmm/devices/serial.h"
#include "test/fuzz/driver.h"
#include "test/virtio/frames.h"

namespace ramet {
namespace {

using vmm::FuzzDriver;

// Half of them defer all but a first request.
std::unique_ptr<vmm::Regulator> MakeRegulator(Input& input) {
  std::unique_ptr<vmm::Regulator> regulator = Must(vmm::Regulator::Create());
  const uint64_t rate = input.Take() % 2;
  for (vmm::RateLimiter* each : {&regulator->disk(), &regulator->sent(), &regulator->received()}) {
    each->SetRates(rate, 0);
  }
  return regulator;
}

void FuzzBlock(Input& input) {
  constexpr uint64_t kDiskBytes = 64 << 10;
  const auto file = [] { return Must(store::MakeMemfd("disk", kDiskBytes)); };
  const auto top = [&] {
    Fd write = file();
    Fd read = Must(Duplicate(write.get()));
    return store::Top{std::move(write), std::move(read)};
  };
  store::Disk disk({kDiskBytes, std::make_shared<const store::Layer>(store::Layer{file()})}, top());
  const auto regulator = MakeRegulator(input);
  FuzzDriver driver(std::make_unique<vmm::Block>(disk, *regulator), input.Take() % 2 == 0);
  while (!input.empty()) {
    const virtio_blk_outhdr header{.type = input.Take() % 16U, .sector = input.Number(256)};
    const virtio_blk_discard_write_zeroes range{input.Number(256), input.Take()};
    driver.Poke(0, Cat(vmm::BytesOf(header), vmm::BytesOf(range)));
    const uint16_t flags = FuzzDriver::kNext | (input.Take() & FuzzDriver::kWritable);
    driver.Offer(0, {{0, 16, FuzzDriver::kNext, 1},
                     {16, input.Take() % 32U * 512, flags, 2},
                     {0x8000, 1, FuzzDriver::kWritable}});
    driver.Step(input);
    if (input.Take() == 0xff) Require(disk.Fork(top()).bytes == kDiskBytes);
    Require(disk.TopBytes() <= kDiskBytes);
  }
}

// Whatever the guest wrote, the host is asked for nothing, or to cut plain TCP into frames that
// fit.
void CheckSentPacket(std::span<const uint8_t> packet) {
  vmm::NetHeader header;
  Require(packet.size() >= sizeof header);
  std::memcpy(&header, packet.data(), sizeof header);
  const std::span frame = packet.subspan(sizeof header);
  if (header.segmentation == 0) {
    return Require(frame.size() <= 1518 &&
                   std::count(packet.begin(), packet.begin() + 10, 0) == 10);
  }
  Require(header.flags == 1 && header.segmentation == 1 && frame.size() <= 14 + 65535);
  Require(header.header_bytes < frame.size() && header.segment_bytes >= 8 &&
          header.header_bytes + header.segment_bytes <= 1518);
  Require(frame[12] == 8 && frame[13] == 0 && frame[14] >= 0x45 && frame[14] <= 0x4f &&
          frame[23] == IPPROTO_TCP);
  Require(header.checksum_start == 14 + frame[14] % 16 * 4 && header.checksum_offset == 16 &&
          header.checksum_start + 20 <= header.header_bytes);
}

// A frame that is worth cutting or summing, but for a few of its bytes.
void OfferFrame(FuzzDriver& driver, Input& input) {
  const vmm::NetHeader header{.flags = input.Take(),
                              .segmentation = static_cast<uint8_t>(input.Number(2)),
                              .segment_bytes = static_cast<uint16_t>(input.Number(1500)),
                              .checksum_start = static_cast<uint16_t>(input.Number(64)),
                              .checksum_offset = static_cast<uint16_t>(input.Number(32))};
  std::string packet = Cat(vmm::BytesOf(header), vmm::TcpFrame(input.Take<uint16_t>() % 4096));
  for (int changes = input.Take() % 3; changes > 0; --changes) {
    packet[input.Take() % std::min<size_t>(packet.size(), 80)] = input.Take<char>();
  }
  driver.Poke(0, packet);
  const auto first = static_cast<uint32_t>(input.Take() % packet.size());
  const auto rest = static_cast<uint32_t>(packet.size() - first);
  driver.Offer(1, {{0, first, FuzzDriver::kNext, 1}, {first, rest}});
}

void FuzzNet(Input& input) {
  auto [wire, tap] = Must(SocketPair(SOCK_SEQPACKET | SOCK_NONBLOCK));
  const auto regulator = MakeRegulator(input);
  const uint32_t features = vmm::Net::kFeatures & ~(input.Take() % 2 * input.Take<uint16_t>());
  FuzzDriver driver(std::make_unique<vmm::Net>(std::move(tap), *regulator), input.Take() % 2 == 0,
                    features);
  std::vector<uint8_t> sent(2 * vmm::kMaxUncutFrameBytes);
  while (!input.empty()) {
    std::string received = input.Bytes(input.Take() % 16);
    received.resize(input.Take<uint16_t>() >> input.Take() % 16);
    (void)WriteAll(wire.get(), received);
    if (const uint8_t action = input.Take() % 4; action == 0) {
      OfferFrame(driver, input);
    } else if (action == 1) {
      const auto length = static_cast<uint32_t>(input.Number(16384));
      driver.OfferBuffer(0, {input.Number(32768), length, FuzzDriver::kWritable});
    } else {
      driver.Step(input);
    }
    if (input.Take() < 192) driver.mmio().Kick();
    for (ssize_t size = 0; (size = read(wire.get(), sent.data(), sent.size())) > 0;) {
      CheckSentPacket(std::span(sent).first(size));
    }
  }
}

void FuzzBalloon(Input& input) {
  std::span<char> ram;
  auto device = std::make_unique<vmm::Balloon>([&](std::span<char> pages) {
    Require(pages.data() >= ram.data() && pages.end() <= ram.end());
  });
  vmm::Balloon& balloon = *device;
  const uint8_t features = input.Take();
  FuzzDriver driver(std::move(device), features % 2 == 0, features);
  ram = driver.ram();
  balloon.AskForHints();
  while (!input.empty()) driver.Step(input);
}

void FuzzRng(Input& input) {
  FuzzDriver driver(std::make_unique<vmm::Rng>(), input.Take() % 2 == 0);
  while (!input.empty()) driver.Step(input);
}

void FuzzSerial(Input& input) {
  vmm::Serial serial([](std::string_view line) { Require(line.size() <= 1024); }, [] {});
  snapshot::Serial state;
  if (state.ParseFromString(input.Bytes(input.Take() % 16))) serial.Restore(state);
  while (!input.empty()) {
    const uint8_t port = input.Take();
    serial.Write(port % 8, input.Take());
    serial.Read(port / 8 % 8);
  }
}

void FuzzCounters(Input& input) {
  const std::string name(input.Bytes(input.Take() % 4));
  const std::string table(input.Bytes(input.Take()));
  Require(!vmm::FindCounter(table, name) || table.find(name + " ") != std::string::npos);
}

}  // namespace

void Fuzz(const std::string& bytes) {
  Input input(bytes);
  constexpr std::array kDevices{FuzzBlock, FuzzNet, FuzzBalloon, FuzzRng, FuzzSerial, FuzzCounters};
  kDevices[input.Take() % kDevices.size()](input);
}

}  // namespace ramet
