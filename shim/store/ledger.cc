#include "shim/store/ledger.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace ramet::store {

Result<> Ledger::Record(Range pages, Entry entry) const {
  if (!file_) return {};
  return WriteAllAt(file_->get(), std::string(pages.size() / kPageBytes, entry),
                    offset_ + pages.start / kPageBytes);
}

Result<> Ledger::Replay(const LayerRef& top, ExtentMap& map) const {
  std::array<char, kPageBytes> entries;
  for (auto at = static_cast<off_t>(offset_);; at += entries.size()) {
    at = lseek(file_->get(), at, SEEK_DATA);
    if (at < 0 && errno != ENXIO) return Errno("scan a disk's ledger");
    if (at < 0 || std::cmp_greater_equal(at, offset_ + kMaxBytes)) return {};
    if (pread(file_->get(), entries.data(), entries.size(), at) != std::ssize(entries)) {
      return Fail("a disk's ledger is cut short");
    }
    const auto address = [&](const char* entry) {
      return (at - offset_ + (entry - entries.data())) * kPageBytes;
    };
    for (const char* run = entries.begin(); run != entries.end();) {
      const char* end = std::find_if(run, entries.cend(), [&](char each) { return each != *run; });
      if (*run != kUntouched)
        map.Assign({address(run), address(end)}, *run == kWritten ? top : nullptr);
      run = end;
    }
    if (map.size() > 2 * kMaxDiskExtents) return Fail("a disk's ledger has too many extents");
  }
}

}  // namespace ramet::store
