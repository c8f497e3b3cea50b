#include "shim/vmm/memory/scan.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace ramet::vmm {
namespace {

// Both follow Documentation/admin-guide/mm/pagemap.rst. This one passes over a huge page or an
// empty page table in one step.
Result<> ScanTables(const Fd& pagemap, const char* base, Range range, std::vector<Range>& found) {
  constexpr uint64_t kIsFile = 1 << 2, kIsPresent = 1 << 3, kIsSwapped = 1 << 4;
  struct Region {
    uint64_t start, end, categories;
  };
  std::array<Region, 512> regions;
  const auto origin = reinterpret_cast<uintptr_t>(base);
  PagemapScan scan{.start = origin + range.start,
                   .end = origin + range.end,
                   .regions = reinterpret_cast<uintptr_t>(regions.data()),
                   .region_count = regions.size(),
                   .inverted = kIsFile,
                   .all_of = kIsFile,
                   .any_of = kIsPresent | kIsSwapped};
  for (; scan.start < scan.end; scan.start = scan.walk_end) {
    const int count = ioctl(pagemap.get(), kPagemapScan, &scan);
    if (count < 0) return Errno("scan pagemap");
    for (const Region& region : std::span(regions).first(count)) {
      store::Append(found, {region.start - origin, region.end - origin});
    }
  }
  return {};
}

// This one has an entry for each page.
Result<> ReadEntries(const Fd& pagemap, const char* base, Range range, std::vector<Range>& found) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62, kFilePage = uint64_t{1} << 61;
  std::array<uint64_t, 2048> entries;
  for (uint64_t at = range.start; at < range.end;) {
    const uint64_t pages = std::min<uint64_t>(entries.size(), (range.end - at) / kPageBytes);
    const uint64_t first = reinterpret_cast<uintptr_t>(base + at) / kPageBytes;
    const ssize_t count = pread(pagemap.get(), entries.data(), pages * sizeof(uint64_t),
                                static_cast<off_t>(first * sizeof(uint64_t)));
    if (count <= 0) return Errno("read pagemap");
    for (const uint64_t entry : std::span(entries).first(count / sizeof(uint64_t))) {
      if ((entry & kPresentOrSwapped) != 0 && (entry & kFilePage) == 0) {
        store::Append(found, {at, at + kPageBytes});
      }
      at += kPageBytes;
    }
  }
  return {};
}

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
  for (const Range& range : ranges) {
    Result<> scanned = ScanTables(pagemap, mapping.data(), range, overwritten);
    if (!scanned && scanned.error().code == ENOTTY) {
      scanned = ReadEntries(pagemap, mapping.data(), range, overwritten);
    }
    TRY(scanned);
  }
  return overwritten;
}

}  // namespace ramet::vmm
