#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/vmm/devices/balloon.h"
#include "shim/vmm/devices/block.h"
#include "shim/vmm/devices/net.h"
#include "shim/vmm/devices/rng.h"
#include "shim/vmm/devices/serial.h"
#include "shim/vmm/devices/vsock.h"
#include "test/unit/results.h"
#include "test/virtio/driver.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kRamBytes = 1 << 20;
constexpr uint64_t kBuffers = 0x10000;
constexpr uint16_t kNext = VirtioDriver::kNext, kWritable = VirtioDriver::kWritable;

TEST(GuestView, FindsOnlyWhatIsWhollyRam) {
  char* const base = reinterpret_cast<char*>(uintptr_t{1} << 40);
  const GuestView view({base, kHoleStart + 4096});
  EXPECT_EQ(view.Find(kHoleStart - 8, 8), base + kHoleStart - 8);
  EXPECT_EQ(view.Find(kHoleEnd, 4096), base + kHoleStart);
  EXPECT_EQ(view.Find(kHoleStart - 8, 9), nullptr);
  EXPECT_EQ(view.Find(kHoleStart, 1), nullptr);
  EXPECT_EQ(view.Find(kHoleEnd, 4097), nullptr);
  EXPECT_EQ(view.Find(8, UINT64_MAX), nullptr);
  EXPECT_EQ(view.Find(UINT64_MAX, 2), nullptr);
}

TEST(GuestView, PutsAddedMemoryOnTheFirstBlockAboveTheRest) {
  char* const base = reinterpret_cast<char*>(uintptr_t{1} << 40);
  for (const auto& [booted, address] :
       {std::pair(kRamBytes, kHoleEnd), {kHoleStart + 4096, kHoleEnd + kMemoryBlockBytes}}) {
    const GuestView view({base, booted + kMemoryBlockBytes}, kMemoryBlockBytes);
    EXPECT_EQ(view.AddressOf(booted), address);
    EXPECT_EQ(view.Find(address, kMemoryBlockBytes), base + booted);
    EXPECT_EQ(view.Find(address + 1, kMemoryBlockBytes), nullptr);
    EXPECT_EQ(view.Find(view.AddressOf(booted - 1), 2), nullptr);
  }
}

TEST(Balloon, DiscardsHintedPagesOnlyWhileItAsksForThem) {
  constexpr uint32_t kHints = 1 << 3;
  size_t discarded = 0;
  auto device =
      std::make_unique<Balloon>([&](std::span<char> pages) { discarded += pages.size(); });
  Balloon& balloon = *device;
  VirtioDriver driver(std::move(device), kRamBytes);
  const auto is_ready = [](const std::future<void>& future) {
    return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  EXPECT_TRUE(is_ready(balloon.AskForHints())) << "as for a driver of an earlier release";

  driver.Start(4, false, kHints);
  std::future<void> hinted;
  driver.mmio().Reconfigure([&] { hinted = balloon.AskForHints(); });
  EXPECT_EQ(driver.interrupts(), 1);
  driver.Offer(2, {{kBuffers, 4096, kWritable}});
  EXPECT_FALSE(is_ready(hinted));
  driver.Offer(2, {{kBuffers, 4}});
  EXPECT_TRUE(is_ready(hinted));
  driver.mmio().Reconfigure([&] { balloon.EndHints(); });
  driver.Offer(2, {{kBuffers, 4096, kWritable}});
  EXPECT_EQ(discarded, 4096);
  driver.Offer(3, {{kBuffers, 8192, kWritable}});
  EXPECT_EQ(discarded, 3 * 4096);
}

TEST(Virtio, ABadChainStopsTheDeviceUntilItIsReset) {
  const std::vector<std::vector<VirtioDriver::Descriptor>> chains = {
      {{kRamBytes - 4, 8, kWritable}},
      {{UINT64_MAX - 1, 8, kWritable}},
      {{kBuffers, 8, kNext, 0}},
      {{kBuffers, 8, kNext, VirtioDriver::kQueueSize}},
      {{kBuffers, 16, 4}}};
  for (const auto& chain : chains) {
    VirtioDriver driver(std::make_unique<Rng>(), kRamBytes);
    driver.Start(1);
    driver.Offer(0, chain);
    EXPECT_TRUE(driver.needs_reset());
    EXPECT_EQ(driver.completed(0), 0);

    driver.Set(VIRTIO_MMIO_STATUS, 0);
    std::ranges::fill(driver.ram(), 0);
    driver.Start(1);
    driver.Offer(0, {{kBuffers, 8, kWritable}});
    EXPECT_EQ(driver.completed(0), 1);
    EXPECT_NE(driver.At<uint64_t>(kBuffers), 0);
  }
}

TEST(Virtio, RefusesBadRings) {
  for (const auto& [offset, value] : {std::pair(VIRTIO_MMIO_QUEUE_NUM, 0U),
                                      {VIRTIO_MMIO_QUEUE_NUM, 6},
                                      {VIRTIO_MMIO_QUEUE_NUM, 16},
                                      {VIRTIO_MMIO_QUEUE_USED_LOW, kRamBytes - 8},
                                      {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
                                      {VIRTIO_MMIO_QUEUE_DESC_HIGH, 1}}) {
    VirtioDriver driver(std::make_unique<Rng>(), kRamBytes);
    driver.Start(1);
    driver.Set(offset, value);
    EXPECT_TRUE(driver.needs_reset()) << offset << " " << value;
  }
}

class RegulatedTest : public testing::Test {
 protected:
  void Configure(const Regulate& request) {
    std::vector<Fd> none;
    Must(regulator->Configure(request, none));
  }

  // As the board does.
  void ServeWhenDue(VirtioDriver& driver) {
    Must(Poll(regulator->timer_fd(), POLLIN, After(std::chrono::seconds(30))));
    regulator->TimerExpired();
    driver.mmio().Kick();
  }

  const std::unique_ptr<Regulator> regulator = Must(Regulator::Create());
};

class BlockTest : public RegulatedTest {
 protected:
  BlockTest() { driver.Start(1); }

  uint8_t Request(uint32_t type, uint64_t sector, uint32_t length) {
    driver.At<virtio_blk_outhdr>(kBuffers) = {.type = type, .sector = sector};
    status() = kUnanswered;
    const uint16_t flags = kNext | (type == VIRTIO_BLK_T_IN ? kWritable : 0);
    driver.Offer(
        0, {{kBuffers, 16, kNext, 1}, {kData, length, flags, 2}, {kBuffers + 16, 1, kWritable}});
    return status();
  }
  uint8_t& status() { return driver.At<uint8_t>(kBuffers + 16); }

  static constexpr uint64_t kData = kBuffers + 4096;
  static constexpr uint8_t kUnanswered = 0xff;
  store::Disk disk{{16384, std::make_shared<const store::Layer>(
                               store::Layer{Must(store::MakeTop("/tmp")).read})},
                   Must(store::MakeTop("/tmp"))};
  VirtioDriver driver{std::make_unique<Block>(disk, *regulator), kRamBytes};
};

TEST_F(BlockTest, GoesOnAfterARestore) {
  driver.ram()[kData] = 'x';
  EXPECT_EQ(Request(VIRTIO_BLK_T_OUT, 8, 4096), VIRTIO_BLK_S_OK);
  const snapshot::Virtio saved = driver.mmio().Save();
  driver.Plug(std::make_unique<Block>(disk, *regulator));
  Must(driver.mmio().Restore(saved));
  EXPECT_EQ(driver.mmio().Save().SerializeAsString(), saved.SerializeAsString());

  EXPECT_EQ(Request(VIRTIO_BLK_T_IN, 0, 8192), VIRTIO_BLK_S_OK);
  EXPECT_EQ(driver.ram()[kData], 0);
  EXPECT_EQ(driver.ram()[kData + 4096], 'x');
  EXPECT_EQ(driver.completed(0), 2);
  EXPECT_EQ(driver.interrupts(), 2);
}

TEST_F(BlockTest, RefusesWhatIsOutsideTheDisk) {
  EXPECT_EQ(Request(VIRTIO_BLK_T_OUT, 24, 8192), VIRTIO_BLK_S_IOERR);
  EXPECT_EQ(Request(VIRTIO_BLK_T_OUT, uint64_t{1} << 55, 4096), VIRTIO_BLK_S_IOERR);
  EXPECT_EQ(Request(VIRTIO_BLK_T_IN, 1, 4096), VIRTIO_BLK_S_IOERR);
  EXPECT_EQ(Request(99, 0, 4096), VIRTIO_BLK_S_UNSUPP);
  EXPECT_EQ(disk.TopBytes(), 0);
}

TEST_F(BlockTest, AWriteThatFindsTheNodesDiskFullWaitsAndThenLands) {
  store::Top top = Must(store::MakeTop("/tmp"));
  Fd full = Must(Open("/dev/full", O_WRONLY));
  const int writer = full.get();
  disk.Fork({std::move(full), std::move(top.read)});

  driver.ram()[kData] = 'x';
  EXPECT_EQ(Request(VIRTIO_BLK_T_OUT, 8, 4096), kUnanswered);
  ServeWhenDue(driver);
  EXPECT_EQ(driver.completed(0), 0);
  EXPECT_EQ(regulator->stall(), DISK);

  ASSERT_EQ(dup3(top.write.get(), writer, O_CLOEXEC), writer);
  ServeWhenDue(driver);
  EXPECT_EQ(status(), VIRTIO_BLK_S_OK);
  EXPECT_EQ(driver.interrupts(), 1);
  EXPECT_EQ(regulator->stall(), NO_STALL);
  EXPECT_EQ(Request(VIRTIO_BLK_T_IN, 0, 8192), VIRTIO_BLK_S_OK);
  EXPECT_EQ(driver.ram()[kData + 4096], 'x');
}

TEST_F(BlockTest, BelowTheFloorAGrowingDiskWaitsExceptToBeCaptured) {
  constexpr uint32_t kBytes = 512 << 10;
  store::Disk large({uint64_t{1} << 30, disk.Fork(Must(store::MakeTop("/tmp"))).base},
                    Must(store::MakeTop("/tmp")));
  std::ranges::fill(driver.ram(), 0);
  driver.Plug(std::make_unique<Block>(large, *regulator));
  driver.Start(1);
  Regulate request;
  request.set_disk_floor_bytes(16 * large.FreeBytes());
  Configure(request);

  uint64_t written = 0;
  while (Request(VIRTIO_BLK_T_OUT, written / 512, kBytes) == VIRTIO_BLK_S_OK) {
    ASSERT_LT(written += kBytes, Floor::kGraceBytes / 4);
  }
  EXPECT_GE(written, Floor::kGraceBytes / 16);
  EXPECT_EQ(status(), kUnanswered);
  EXPECT_EQ(regulator->stall(), DISK);

  const Regulator::Capturing capturing(*regulator);
  driver.mmio().Kick();
  EXPECT_EQ(status(), VIRTIO_BLK_S_OK);
  EXPECT_EQ(regulator->stall(), NO_STALL);
}

TEST_F(BlockTest, ARequestPastTheRateWaitsUntilTheLimitIsLifted) {
  Regulate request;
  request.set_disk_bytes_per_second(1);
  Configure(request);
  EXPECT_EQ(Request(VIRTIO_BLK_T_OUT, 0, 4096), VIRTIO_BLK_S_OK);
  EXPECT_EQ(Request(VIRTIO_BLK_T_IN, 0, 4096), kUnanswered);
  EXPECT_EQ(regulator->stall(), NO_STALL);

  // The husk renews the limits every so often, and that pays no debt.
  Configure(request);
  ServeWhenDue(driver);
  EXPECT_EQ(status(), kUnanswered);
  Configure({});
  ServeWhenDue(driver);
  EXPECT_EQ(status(), VIRTIO_BLK_S_OK);
}

using NetTest = RegulatedTest;

TEST_F(NetTest, EachDirectionKeepsToTheRateAndLosesNothing) {
  constexpr uint32_t kPacketBytes = 12 + 1000;
  auto [wire, tap] = Must(SocketPair(SOCK_SEQPACKET | SOCK_NONBLOCK));
  VirtioDriver driver(std::make_unique<Net>(std::move(tap), *regulator), kRamBytes);
  driver.Start(2);
  Regulate request;
  request.set_network_bytes_per_second(1);
  Configure(request);

  for (int i = 0; i < 3; ++i) {
    Must(WriteAll(wire.get(), std::string(kPacketBytes, '\0')));
    driver.mmio().Kick();
    driver.Offer(0, {{kBuffers, 2048, kWritable}});
    driver.Offer(1, {{2 * kBuffers, kPacketBytes}});
  }
  EXPECT_EQ(driver.completed(0), 1);
  EXPECT_EQ(driver.completed(1), 1);

  Configure({});
  ServeWhenDue(driver);
  EXPECT_EQ(driver.completed(0), 3);
  std::array<char, 2048> packet{};
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(read(wire.get(), packet.data(), packet.size()), ssize_t{kPacketBytes});
  }
}

class VsockTest : public testing::Test {
 protected:
  VsockTest() { driver.Start(2); }

  std::unique_ptr<Device> NewDevice() {
    auto device = Must(Vsock::Create());
    vsock = device.get();
    return device;
  }

  Fd Connect() {
    auto [near, far] = Must(SocketPair(SOCK_STREAM));
    vsock->Connect(std::move(far), 1024);
    return std::move(near);
  }

  // The next packet for the guest, as "operation:host port:payload".
  std::string Receive() {
    const uint16_t before = driver.completed(0);
    driver.Offer(0, {{kBuffers, 4096, kWritable}});
    if (driver.completed(0) == before) return "nothing";
    const auto header = driver.At<virtio_vsock_hdr>(kBuffers);
    return Cat(+header.op, ":", +header.src_port, ":",
               std::string(&driver.ram()[kBuffers + sizeof header], header.len));
  }

  void Send(uint32_t port, uint32_t claimed, uint32_t actual) {
    driver.At<virtio_vsock_hdr>(2 * kBuffers) = {
        .src_port = 1024, .dst_port = port, .len = claimed, .op = VIRTIO_VSOCK_OP_RW};
    driver.Offer(1, {{2 * kBuffers, static_cast<uint32_t>(sizeof(virtio_vsock_hdr)) + actual}});
  }

  Vsock* vsock = nullptr;
  VirtioDriver driver{NewDevice(), kRamBytes};
};

TEST_F(VsockTest, DeliversWhatTheHostWroteBeforeItClosed) {
  Must(WriteAll(Connect().get(), "hello"));
  EXPECT_EQ(Receive(), "1:1:");
  EXPECT_EQ(Receive(), "5:1:hello");
  EXPECT_EQ(Receive(), "3:1:");
}

TEST_F(VsockTest, ARestoreResetsOldConnectionsBeforeItMakesNewOnes) {
  const Fd old = Connect();
  EXPECT_EQ(Receive(), "1:1:");
  const snapshot::Virtio saved = driver.mmio().Save();
  driver.Plug(NewDevice());
  Must(driver.mmio().Restore(saved));
  const Fd fresh = Connect();
  EXPECT_EQ(Receive(), "3:1:");
  EXPECT_EQ(Receive(), "1:2:");
}

TEST_F(VsockTest, ResetsAGuestThatLiesOrOverrunsItsWindow) {
  for (const auto& [claimed, actual] :
       {std::pair(9U, 8U), {Vsock::kWindowBytes + 1, Vsock::kWindowBytes + 1}}) {
    const Fd host = Connect();
    const std::string port = Receive().substr(2, 1);
    Send(std::stoi(port), claimed, actual);
    EXPECT_EQ(Receive(), "3:" + port + ":");
    char byte = 0;
    EXPECT_EQ(recv(host.get(), &byte, 1, MSG_DONTWAIT), 0);
  }
}

TEST_F(VsockTest, KeepsInOrderWhatTheHostsSocketHasNoRoomFor) {
  auto [host, far] = Must(SocketPair(SOCK_STREAM));
  const int least = 1;
  ASSERT_EQ(setsockopt(far.get(), SOL_SOCKET, SO_SNDBUF, &least, sizeof least), 0);
  vsock->Connect(std::move(far), 1024);
  EXPECT_EQ(Receive(), "1:1:");
  std::string sent, received;
  for (int packet = 0; packet < 3; ++packet) {
    std::string payload;
    while (payload.size() < 30'000) payload += Cat(sent.size() + payload.size(), " ");
    driver.Poke(2 * kBuffers + sizeof(virtio_vsock_hdr), payload);
    Send(1, payload.size(), payload.size());
    sent += payload;
  }
  std::array<char, 4096> bytes{};
  for (ssize_t count = 0; (count = recv(host.get(), &bytes, bytes.size(), MSG_DONTWAIT)) > 0;) {
    received.append(bytes.data(), count);
    driver.mmio().Kick();
  }
  EXPECT_EQ(received, sent);
  EXPECT_EQ(Receive(), "6:1:");
}

TEST(Serial, GivesLinesAndRaisesAPendingInterruptAgainAfterARestore) {
  std::string output;
  int interrupts = 0;
  const auto make = [&] {
    return Serial([&](std::string_view line) { output += line; }, [&] { ++interrupts; });
  };
  Serial first = make();
  for (const char c : std::string("ok\r\n")) first.Write(0, c);
  EXPECT_EQ(output, "ok\n");
  first.Write(1, 2);
  Serial second = make();
  second.Restore(first.Save());
  EXPECT_EQ(interrupts, 2);
  EXPECT_EQ(second.Read(2), 2);
  EXPECT_EQ(second.Read(2), 1);
}

}  // namespace
}  // namespace ramet::vmm
