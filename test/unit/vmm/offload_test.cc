#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <future>

#include "lib/base/file.h"
#include "shim/vmm/devices/net.h"
#include "test/unit/results.h"
#include "test/virtio/driver.h"
#include "test/virtio/frames.h"

namespace ramet::vmm {
namespace {

// The sum of RFC 1071, which is 0xffff over bytes that hold their own checksum.
uint32_t InternetSum(std::string_view bytes) {
  uint32_t sum = 0;
  for (size_t i = 0; i < bytes.size(); ++i) sum += uint8_t(bytes[i]) << (i % 2 == 0 ? 8 : 0);
  return (sum - 1) % 0xffff + 1;
}

std::string Packet(const NetHeader& header, std::string_view frame) {
  return Cat(BytesOf(header), frame);
}

class Offloads : public testing::Test {
 protected:
  static constexpr uint32_t kBufferBytes = 16 << 10;
  static constexpr NetHeader kCut = {.flags = NetHeader::kNeedsChecksum,
                                     .segmentation = NetHeader::kTcp4,
                                     .header_bytes = kTcpPayloadStart,
                                     .segment_bytes = 1460,
                                     .checksum_start = kTcpStart,
                                     .checksum_offset = 16};

  std::unique_ptr<Device> NewDevice() {
    auto [near, far] = Must(SocketPair(SOCK_SEQPACKET | SOCK_NONBLOCK));
    wire = std::move(near);
    return std::make_unique<Net>(std::move(far), *regulator);
  }

  // What reaches the host of it.
  std::string Send(const NetHeader& header, std::string_view frame) {
    constexpr uint64_t kAt = 256 << 10;
    const std::string packet = Packet(header, frame);
    driver.Poke(kAt, packet);
    const auto rest = static_cast<uint32_t>(packet.size() - 20);
    driver.Offer(1, {{kAt, 20, VirtioDriver::kNext, 1}, {kAt + 20, rest}});
    driver.mmio().Kick();
    std::string sent(2 * kMaxUncutFrameBytes, '\0');
    sent.resize(std::max<ssize_t>(read(wire.get(), sent.data(), sent.size()), 0));
    return sent;
  }

  void OfferBuffers(int count) {
    for (; count > 0; --count, ++offered) {
      driver.OfferBuffer(0, {Address(offered), kBufferBytes, VirtioDriver::kWritable});
    }
  }

  // All that the guest has been given since the last call.
  std::string Received() {
    std::string bytes;
    for (; taken != driver.completed(0); ++taken) {
      bytes.append(&driver.ram()[Address(taken)], driver.written(0, taken));
    }
    return bytes;
  }

  static uint64_t Address(uint16_t index) {
    return uint64_t{kBufferBytes + 64} * (index % VirtioDriver::kQueueSize);
  }

  const std::unique_ptr<Regulator> regulator = Must(Regulator::Create());
  Fd wire;
  VirtioDriver driver{NewDevice(), 1 << 20};
  uint16_t offered = 0, taken = 0;
};

TEST_F(Offloads, TheHostCutsTcpByAHeaderThatIsNotTheGuests) {
  driver.Start(2, true, Net::kFeatures);
  NetHeader lying = kCut;
  lying.checksum_start = kIpStart;
  lying.checksum_offset = 18;
  lying.header_bytes = 60'000;
  const std::string frame = TcpFrame(65535 - 40);
  EXPECT_EQ(Send(lying, frame), Packet(kCut, frame));
}

TEST_F(Offloads, NothingElseIsCut) {
  driver.Start(2, true, Net::kFeatures);
  const std::string frame = TcpFrame(4000);
  for (const auto& [offset, value] : {std::pair<size_t, char>(12, 0x81),  // A VLAN's.
                                      {kIpStart, 0x65},                   // IPv6.
                                      {kIpStart, 0x44},                   // A short header.
                                      {kIpStart + 2, 0},                  // Another length.
                                      {kIpStart + 6, 0x20},               // Fragments.
                                      {kIpStart + 7, 1},
                                      {kIpStart + 9, IPPROTO_UDP},
                                      {kTcpStart + 12, 0x40}}) {
    std::string changed = frame;
    changed[offset] = value;
    EXPECT_EQ(Send(kCut, changed), "") << offset;
  }
  for (const uint16_t segment_bytes : {0, 7, 1465}) {
    EXPECT_EQ(Send({.segmentation = NetHeader::kTcp4, .segment_bytes = segment_bytes}, frame), "");
  }
  EXPECT_EQ(Send({.segmentation = 3, .segment_bytes = 1460}, frame), "");
  EXPECT_EQ(Send({}, frame), "");
  EXPECT_EQ(Send(kCut, TcpFrame(0)), "");
  EXPECT_EQ(Send(kCut, frame), Packet(kCut, frame));
}

TEST_F(Offloads, AChecksumIsFinishedBeforeTheHostSeesTheFrame) {
  driver.Start(2, true, Net::kFeatures);
  NetHeader header = kCut;
  header.segmentation = 0;
  for (const size_t payload_bytes : {0, 1, 2, 3, 1460}) {
    std::string frame = TcpFrame(payload_bytes);
    const std::string sent = Send(header, frame);
    ASSERT_EQ(sent.size(), sizeof header + frame.size());
    EXPECT_EQ(InternetSum(sent.substr(sizeof header + kTcpStart)), 0xffff);
    frame.replace(kTcpStart + 16, 2, sent, sizeof header + kTcpStart + 16, 2);
    EXPECT_EQ(sent, Packet({}, frame));
  }
  header.checksum_offset = 19;
  EXPECT_EQ(Send(header, TcpFrame(0)), "");
}

TEST_F(Offloads, TheRateCountsTheHeadersOfEverySegment) {
  driver.Start(2, true, Net::kFeatures);
  regulator->sent().SetRates(1, 0);
  NetHeader header = kCut;
  header.segment_bytes = 10;
  const auto start = Clock::now();
  EXPECT_NE(Send(header, TcpFrame(1000)), "");
  EXPECT_GE(regulator->sent().BlockedUntil(start),
            start + std::chrono::seconds(1000 + 100 * kTcpPayloadStart - 1));
  EXPECT_EQ(Send(header, TcpFrame(1000)), "");
}

TEST_F(Offloads, APacketWaitsForEnoughBuffersAndTakesOnlyThoseThatItFills) {
  driver.Start(2, true, Net::kFeatures);
  const std::string large = TcpFrame(40'000), small = TcpFrame(10);
  Must(WriteAll(wire.get(), Packet(kCut, large)));
  Must(WriteAll(wire.get(), Packet({}, small)));
  OfferBuffers(4);
  EXPECT_EQ(Received(), "");
  EXPECT_EQ(driver.notify_at(0), 4);
  OfferBuffers(1);
  NetHeader merged = kCut;
  merged.buffers = 3;
  EXPECT_EQ(Received(), Packet(merged, large));

  // Those that it has looked at are still the guest's to give, so a copy of it finds them.
  const snapshot::Virtio saved = driver.mmio().Save();
  EXPECT_EQ(saved.queues(0).next_available(), 3);
  driver.Plug(NewDevice());
  Must(driver.mmio().Restore(saved));
  Must(WriteAll(wire.get(), Packet({}, small)));
  OfferBuffers(3);
  EXPECT_EQ(Received(), Packet({.buffers = 1}, small));
  EXPECT_EQ(Send(kCut, large), Packet(kCut, large));
}

TEST_F(Offloads, ADriverThatTookNoneGetsNone) {
  driver.Start(2);
  const std::string frame = TcpFrame(100);
  EXPECT_EQ(Send(kCut, frame), Packet({}, frame));
  EXPECT_EQ(Send(kCut, TcpFrame(4000)), "");
  Must(WriteAll(wire.get(), Packet(kCut, TcpFrame(4000))));
  Must(WriteAll(wire.get(), Packet({.flags = 2}, frame)));
  OfferBuffers(1);
  EXPECT_EQ(Received(), Packet({.buffers = 1}, frame));
}

// A real tap, and a socket that broadcasts on it, in a network namespace that has nothing else.
Result<std::pair<Fd, Fd>> LoneTap() {
  if (unshare(CLONE_NEWNET) < 0) return Errno("unshare (needs root)");
  Fd tap = TRY(Open("/dev/net/tun", O_RDWR | O_NONBLOCK));
  Fd udp = TRY(Own(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  (void)WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
  ifreq link{};
  link.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  if (ioctl(tap.get(), TUNSETIFF, &link) < 0) return Errno("make a tap");
  link.ifr_flags = IFF_UP;
  const int header_bytes = sizeof(NetHeader), on = 1;
  if (ioctl(tap.get(), TUNSETVNETHDRSZ, &header_bytes) < 0 ||
      ioctl(udp.get(), SIOCSIFFLAGS, &link) < 0 ||
      setsockopt(udp.get(), SOL_SOCKET, SO_BROADCAST, &on, sizeof on) < 0 ||
      setsockopt(udp.get(), SOL_SOCKET, SO_BINDTODEVICE, link.ifr_name, IFNAMSIZ) < 0) {
    return Errno("set up a tap");
  }
  return std::pair(std::move(tap), std::move(udp));
}

TEST_F(Offloads, TheHostDoesAllTheWorkForAGuestThatWasSavedWithoutThem) {
  for (const uint32_t features : {uint64_t{0}, Net::kFeatures}) {
    driver.Set(VIRTIO_MMIO_STATUS, 0);
    std::ranges::fill(driver.ram(), 0);
    offered = taken = 0;
    driver.Start(2, true, features);
    const snapshot::Virtio saved = driver.mmio().Save();
    auto [tap, udp] = Must(std::async(std::launch::async, LoneTap).get());
    Must(Net::OffloadTap(tap));
    driver.Plug(std::make_unique<Net>(Must(Duplicate(tap.get())), *regulator));
    Must(driver.mmio().Restore(saved));

    const sockaddr_in all{AF_INET, htons(9), {INADDR_BROADCAST}};
    ASSERT_EQ(sendto(udp.get(), "ping", 4, 0, reinterpret_cast<const sockaddr*>(&all), sizeof all),
              4);
    Must(Poll(tap.get(), POLLIN, After(std::chrono::seconds(30))));
    OfferBuffers(5);
    const std::string packet = Received();
    ASSERT_TRUE(packet.ends_with("ping"));
    EXPECT_EQ(packet[0], features == 0 ? 0 : NetHeader::kNeedsChecksum);
  }
}

}  // namespace
}  // namespace ramet::vmm
