#include "shim/store/saved/pages.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include "shim/store/extent_map.h"

namespace ramet::store {
namespace {

// Little-endian, as is every machine that runs Ramet.
struct Header {
  uint64_t offset = 0;
  uint64_t length = 0;
};

// A run never crosses a multiple of this, so equal contents give equal streams wherever the
// file's holes are.
constexpr uint64_t kBlockBytes = kMiB;

bool IsZero(const char* page) {
  static constexpr std::array<char, kPageBytes> kZeros{};
  return std::memcmp(page, kZeros.data(), kPageBytes) == 0;
}

// Returns how much of the block was data.
Result<uint64_t> EncodeBlock(std::string_view block, uint64_t offset, const Sink& sink) {
  std::vector<Range> runs;
  for (uint64_t at = 0; at < block.size(); at += kPageBytes) {
    if (!IsZero(block.data() + at)) Append(runs, {at, at + kPageBytes});
  }
  for (const Range& run : runs) {
    const Header header{offset + run.start, run.size()};
    TRY(sink({reinterpret_cast<const char*>(&header), sizeof header}));
    TRY(sink(block.substr(run.start, run.size())));
  }
  return TotalSize(runs);
}

}  // namespace

Result<stored::Layer> EncodePages(const Fd& file, const Sink& sink,
                                  const std::function<void(uint64_t bytes)>& progress) {
  stored::Layer sizes;
  const off_t end = lseek(file.get(), 0, SEEK_END);
  if (end < 0 || end % kPageBytes != 0) return Fail("a layer isn't a whole number of pages");
  sizes.set_file_bytes(end);
  std::string block(kBlockBytes, '\0');
  for (off_t at = 0; (at = lseek(file.get(), at, SEEK_DATA)) >= 0;) {
    const off_t hole = lseek(file.get(), at, SEEK_HOLE);
    if (hole < 0) break;
    // Whole blocks, but for the zeros before this data.
    for (at -= at % off_t{kPageBytes}; at < hole;) {
      const size_t size = std::min<uint64_t>(kBlockBytes - at % kBlockBytes, end - at);
      if (pread(file.get(), block.data(), size, at) != static_cast<ssize_t>(size)) {
        return Errno("read a layer");
      }
      sizes.set_data_bytes(sizes.data_bytes() + TRY(EncodeBlock({block.data(), size}, at, sink)));
      progress(std::min<uint64_t>(size, hole - at));
      at += static_cast<off_t>(size);
    }
  }
  if (errno != ENXIO) return Errno("scan a layer");
  return sizes;
}

Result<> DecodePages(const Producer& stream, const stored::Layer& sizes, const Fd& file) {
  std::string header;
  Header run;
  uint64_t total = 0;
  TRY(stream([&](std::string_view bytes) -> Result<> {
    while (!bytes.empty()) {
      const size_t wanted = run.length > 0 ? run.length : sizeof run - header.size();
      const std::string_view part = bytes.substr(0, wanted);
      bytes.remove_prefix(part.size());
      if (run.length > 0) {
        TRY(WriteAllAt(file.get(), part, run.offset).In("load a layer"));
        run = {run.offset + part.size(), run.length - part.size()};
      } else if ((header += part).size() == sizeof run) {
        const uint64_t last_end = run.offset;
        std::exchange(header, {}).copy(reinterpret_cast<char*>(&run), sizeof run);
        if ((run.offset | run.length) % kPageBytes != 0 || run.length == 0 ||
            run.offset < last_end || run.offset > sizes.file_bytes() ||
            run.length > sizes.file_bytes() - run.offset ||
            (total += run.length) > sizes.data_bytes()) {
          return Corrupt("a layer's run at ", run.offset, " is out of order or out of bounds");
        }
      }
    }
    return {};
  }));
  if (run.length > 0 || !header.empty() || total != sizes.data_bytes()) {
    return Corrupt("a layer ends early");
  }
  return {};
}

}  // namespace ramet::store
