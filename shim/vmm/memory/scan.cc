#include "shim/vmm/memory/scan.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace ramet::vmm {
namespace {

// Documentation/admin-guide/mm/pagemap.rst.
constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
constexpr uint64_t kFilePage = uint64_t{1} << 61;

}  // namespace

Result<std::vector<Range>> ScanPopulated(const Fd& memfd, const std::vector<Range>& ranges) {
  std::vector<Range> populated;
  for (const Range& range : ranges) {
    // SEEK_DATA skips a hole at once, whereas SEEK_HOLE would visit every page before it.
    for (uint64_t at = range.start; at < range.end; at = populated.back().end) {
      const off_t data = lseek(memfd.get(), static_cast<off_t>(at), SEEK_DATA);
      if (data < 0 && errno != ENXIO) return Errno("scan guest memory");
      if (data < 0 || static_cast<uint64_t>(data) >= range.end) break;
      const uint64_t start = data / kHugePageBytes * kHugePageBytes;
      store::Append(populated, {std::max(start, at), std::min(start + kHugePageBytes, range.end)});
    }
  }
  return populated;
}

Result<std::vector<Range>> ScanOverwritten(const Fd& pagemap, const Mapping& mapping,
                                           const std::vector<Range>& ranges) {
  std::vector<Range> overwritten;
  std::array<uint64_t, 2048> entries;
  for (const Range& range : ranges) {
    for (uint64_t at = range.start; at < range.end;) {
      const uint64_t pages = std::min<uint64_t>(entries.size(), (range.end - at) / kPageBytes);
      const uint64_t first = reinterpret_cast<uintptr_t>(mapping.data() + at) / kPageBytes;
      const ssize_t count = pread(pagemap.get(), entries.data(), pages * sizeof(uint64_t),
                                  static_cast<off_t>(first * sizeof(uint64_t)));
      if (count <= 0) return Errno("read pagemap");
      for (const uint64_t entry : std::span(entries).first(count / sizeof(uint64_t))) {
        if ((entry & kPresentOrSwapped) != 0 && (entry & kFilePage) == 0) {
          store::Append(overwritten, {at, at + kPageBytes});
        }
        at += kPageBytes;
      }
    }
  }
  return overwritten;
}

}  // namespace ramet::vmm
