#include "shim/store/unpack/disk_io.h"

#include <array>
#include <cstring>

namespace ramet::unpack {
namespace {

using store::kPageBytes;

// libext2fs passes nothing but a name to the function that opens a channel.
thread_local store::Disk* next_disk = nullptr;

// `each` gets a page as the disk has it, the part of that which was asked for, and how many bytes
// came before. A negative count is one of bytes.
template <typename Each>
errcode_t ForEachPage(io_channel channel, uint64_t block, int count, const Each& each) {
  store::Disk& disk = *static_cast<store::Disk*>(channel->private_data);
  const uint64_t start = block * channel->block_size;
  const uint64_t size = count < 0 ? -int64_t{count} : int64_t{count} * channel->block_size;
  std::array<char, kPageBytes> bytes;
  const store::Scatter page(bytes.data(), bytes.size());
  for (uint64_t done = 0; done < size;) {
    const uint64_t within = (start + done) % kPageBytes, at = start + done - within;
    const auto part = std::span(bytes).subspan(within, std::min(kPageBytes - within, size - done));
    Result<> result = disk.Read(at, page);
    if (result && each(part, done)) result = disk.Write(at, page);
    if (!result) return result.error().code != 0 ? result.error().code : EINVAL;
    done += part.size();
  }
  return 0;
}

errcode_t ReadBlocks(io_channel channel, unsigned long long block, int count, void* to) {
  return ForEachPage(channel, block, count, [&](std::span<char> part, uint64_t done) {
    std::memcpy(static_cast<char*>(to) + done, part.data(), part.size());
    return false;
  });
}

errcode_t WriteBlocks(io_channel channel, unsigned long long block, int count, const void* from) {
  return ForEachPage(channel, block, count, [&](std::span<char> part, uint64_t done) {
    const char* bytes = static_cast<const char*>(from) + done;
    if (std::memcmp(part.data(), bytes, part.size()) == 0) return false;
    std::memcpy(part.data(), bytes, part.size());
    return true;
  });
}

errcode_t OpenChannel(const char* /*name*/, int /*flags*/, io_channel* channel);

errcode_t CloseChannel(io_channel channel) {
  if (--channel->refcount == 0) delete channel;
  return 0;
}

errcode_t SetBlockSize(io_channel channel, int bytes) {
  channel->block_size = bytes;
  return 0;
}

struct_io_manager disk_manager{
    .magic = EXT2_ET_MAGIC_IO_MANAGER,
    .name = "a layered disk",
    .open = OpenChannel,
    .close = CloseChannel,
    .set_blksize = SetBlockSize,
    .read_blk = [](io_channel channel, unsigned long block, int count,
                   void* to) { return ReadBlocks(channel, block, count, to); },
    .write_blk = [](io_channel channel, unsigned long block, int count,
                    const void* from) { return WriteBlocks(channel, block, count, from); },
    .flush = [](io_channel) { return errcode_t{0}; },
    .read_blk64 = ReadBlocks,
    .write_blk64 = WriteBlocks,
};

errcode_t OpenChannel(const char* /*name*/, int /*flags*/, io_channel* channel) {
  *channel = new struct_io_channel{.magic = EXT2_ET_MAGIC_IO_CHANNEL,
                                   .manager = &disk_manager,
                                   .block_size = 1024,
                                   .refcount = 1,
                                   .private_data = next_disk};
  return 0;
}

}  // namespace

io_manager ManagerFor(store::Disk& disk) {
  initialize_ext2_error_table();
  next_disk = &disk;
  return &disk_manager;
}

Result<> Ext2(errcode_t code, std::string_view operation) {
  if (code == 0) return {};
  return Fail(operation, ": ", error_message(code));
}

}  // namespace ramet::unpack
