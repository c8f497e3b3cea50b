#include "shim/store/escrow.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base/frame.h"
#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"

// A deposit is one empty frame. Its last descriptor is a file in parts of this size: first a frame
// with a snapshot.Escrow, and then each disk's Ledger.
namespace ramet::store {
namespace {

constexpr uint64_t kPartBytes = Ledger::kMaxBytes;

void KeepLatest(const Fd& box, size_t deposits) {
  int bytes = 0;
  while (ioctl(box.get(), FIONREAD, &bytes) == 0 &&
         std::cmp_greater(bytes, deposits * kFrameHeaderBytes) &&
         recv(box.get(), nullptr, 0, MSG_DONTWAIT) == 0) {
  }
}

Result<snapshot::Escrow> ReadDescription(const Fd& file) {
  const auto read = [&](size_t size, off_t at) -> Result<std::string> {
    std::string bytes(std::min(size, kPartBytes), '\0');
    if (pread(file.get(), bytes.data(), bytes.size(), at) < 0) return Errno("read the escrow");
    return bytes;
  };
  const size_t size = FrameLength(TRY(read(kFrameHeaderBytes, 0)));
  snapshot::Escrow escrow;
  if (!escrow.ParseFromString(TRY(read(size, kFrameHeaderBytes))) ||
      escrow.tops_size() != escrow.snapshot().disks_size()) {
    return Fail("the escrow is malformed");
  }
  return escrow;
}

}  // namespace

Result<Escrow> Escrow::Create() {
  Escrow escrow;
  std::tie(escrow.slot_, escrow.box_) = TRY(SocketPair(SOCK_SEQPACKET));
  return escrow;
}

Result<> Escrow::Deposit(std::deque<Disk>& disks) const {
  Result<> posted = Post(disks);
  if (!posted) KeepLatest(box_, 0);
  return posted;
}

Result<> Escrow::Post(std::deque<Disk>& disks) const {
  const auto file =
      std::make_shared<const Fd>(TRY(MakeMemfd("ramet-escrow", (disks.size() + 1) * kPartBytes)));
  snapshot::Escrow escrow;
  LayerWriter layers(*escrow.mutable_snapshot());
  for (uint64_t part = 0; Disk & disk : disks) {
    const auto [state, top] = disk.BeginLedger(Ledger(file, ++part * kPartBytes));
    *escrow.mutable_snapshot()->add_disks() = layers.Add(state);
    escrow.add_tops(layers.Add(top));
  }
  TRY(WriteAll(file->get(), EncodeFrame(escrow.SerializeAsString())));
  std::vector<int> fds = layers.fds();
  fds.push_back(file->get());
  return SendFrame(slot_.get(), "", Clock::now(), fds);
}

void Escrow::Prune() const { KeepLatest(box_, 1); }

Result<Salvage> ReadEscrow(const Fd& box) {
  KeepLatest(box, 1);
  std::vector<Fd> fds = TRY(PeekAtDescriptors(box.get()));
  if (fds.empty()) return Fail("its VMM left no disks");
  const auto file = std::make_shared<const Fd>(std::move(fds.back()));
  const snapshot::Escrow escrow = TRY(ReadDescription(*file));
  const auto reader = TRY(LayerReader::Create(escrow.snapshot(), fds));

  Salvage salvage;
  LayerWriter layers(salvage.state);
  for (int i = 0; i < escrow.tops_size(); ++i) {
    DiskState state = TRY(reader.Read(escrow.snapshot().disks(i)));
    const LayerRef top = TRY(reader.Read(escrow.tops(i)));
    TRY(Ledger(file, (i + 1) * kPartBytes).Replay(top, state.map));
    *salvage.state.add_disks() = layers.Add(state);
  }
  for (const int fd : layers.fds()) salvage.fds.push_back(TRY(Duplicate(fd)));
  return salvage;
}

}  // namespace ramet::store
