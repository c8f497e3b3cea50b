#include "shim/vmm/devices/block.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

namespace ramet::vmm {
namespace {

constexpr uint16_t kBlockQueueSize = 128;
constexpr uint64_t kSectorBytes = 512;

// Saturates, so that a sector too far out is outside the disk and not back at its start.
uint64_t Offset(uint64_t sector) {
  return std::min(sector, UINT64_MAX / kSectorBytes) * kSectorBytes;
}

uint8_t Status(bool succeeded) { return succeeded ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR; }

}  // namespace

DeviceInfo Block::Info() const {
  constexpr uint32_t kPageSectors = store::kPageBytes / kSectorBytes;
  const virtio_blk_config config{.capacity = disk_.bytes() / kSectorBytes,
                                 .seg_max = kBlockQueueSize - 2,
                                 .blk_size = store::kPageBytes,
                                 .max_discard_sectors = (uint32_t{1} << 23) - kPageSectors,
                                 .max_discard_seg = 1,
                                 .discard_sector_alignment = kPageSectors};
  return {VIRTIO_ID_BLOCK,
          1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_BLK_SIZE | 1 << VIRTIO_BLK_F_DISCARD,
          {kBlockQueueSize},
          std::string(BytesOf(config))};
}

Result<> Block::Process(std::span<Virtqueue> queues) {
  return Drain(queues[0], [&](const Chain& chain) -> Result<uint32_t> {
    virtio_blk_outhdr header{};
    if (!chain.readable.Read(&header, sizeof header) || chain.writable.size() == 0) {
      return Fail("a block request has no header or no status");
    }
    const size_t data_bytes = chain.writable.size() - 1;
    const uint8_t status = Execute(header.type, header.sector, chain.readable.Part(sizeof header),
                                   chain.writable.Part(0, data_bytes));
    chain.writable.Part(data_bytes).Write(&status, 1);
    return static_cast<uint32_t>(chain.writable.size());
  });
}

uint8_t Block::Execute(uint32_t type, uint64_t sector, const Scatter& in, const Scatter& out) {
  switch (type) {
    case VIRTIO_BLK_T_IN:
      return Status(static_cast<bool>(disk_.Read(Offset(sector), out)));
    case VIRTIO_BLK_T_OUT:
      return Status(static_cast<bool>(disk_.Write(Offset(sector), in)));
    case VIRTIO_BLK_T_DISCARD: {
      virtio_blk_discard_write_zeroes range{};
      return Status(in.Read(&range, sizeof range) &&
                    disk_.Discard(Offset(range.sector), Offset(range.num_sectors)));
    }
    default:
      return VIRTIO_BLK_S_UNSUPP;
  }
}

}  // namespace ramet::vmm
