// Asks the kernel which pages a VM has written.
#pragma once

#include <sys/ioctl.h>

#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// PAGEMAP_SCAN's argument. It is from Linux 6.7, which is newer than Debian 12's headers.
struct PagemapScan {
  uint64_t size = sizeof(PagemapScan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  uint64_t regions = 0;
  uint64_t region_count = 0;
  uint64_t max_pages = 0;
  uint64_t inverted = 0;
  uint64_t all_of = 0;
  uint64_t any_of = 0;
  uint64_t reported = 0;
};
inline constexpr uint32_t kPagemapScan = _IOWR('f', 16, PagemapScan);

// The parts of `ranges` where a memfd has pages, rounded out to huge pages.
Result<std::vector<Range>> ScanPopulated(const Fd& memfd, const std::vector<Range>& ranges);

// The pages of `ranges`, in a private mapping of files, that have been replaced by private copies.
Result<std::vector<Range>> ScanOverwritten(const Fd& pagemap, const Mapping& mapping,
                                           const std::vector<Range>& ranges);

}  // namespace ramet::vmm
