#include "guest-agent/system/scrub.h"

#include <sys/mman.h>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

// The balloon's hints are of blocks of this order.
constexpr size_t kHintedOrder = 10;
// The node has to find memory for each page that is written.
constexpr uint64_t kMostScrubbedBytes = 64 << 20;

// Each line is "Node 0, zone NAME", and then the number of free blocks of each order.
uint64_t FragmentBytes(std::string_view buddyinfo) {
  constexpr size_t kWordsBefore = 4;
  uint64_t bytes = 0;
  for (const std::string_view line : Split(buddyinfo, '\n')) {
    std::vector<std::string_view> words = Split(line, ' ');
    std::erase(words, "");
    for (size_t order = 0; order < kHintedOrder && kWordsBefore + order < words.size(); ++order)
      bytes += uint64_t{ParseDecimal(words[kWordsBefore + order]).value_or(0)} * 4096 << order;
  }
  return bytes;
}

}  // namespace

// The kernel hands out its smallest blocks first, and clears what it hands out.
Result<> ScrubFreeMemory() {
  const uint64_t half_of_free = ReadCounter("/proc/meminfo", "MemFree:") * 1024 / 2;
  const uint64_t fragments = FragmentBytes(TRY(ReadFile("/proc/buddyinfo")));
  const size_t size = std::min({fragments, half_of_free, kMostScrubbedBytes});
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return Errno("take the free memory");
  madvise(pages, size, MADV_NOHUGEPAGE);
  madvise(pages, size, MADV_POPULATE_WRITE);
  munmap(pages, size);
  return {};
}

}  // namespace ramet::guest
