#include "shim/vmm/memory/mapping.h"

#include <sys/mman.h>

namespace ramet::vmm {

Result<Mapping> Mapping::Reserve(uint64_t size) {
  Mapping padded = TRY(
      OfFile(-1, size + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE));
  char* const start = std::exchange(padded.data_, nullptr);
  const uint64_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  if (lead > 0) munmap(start, lead);
  munmap(start + lead + size, kHugePageBytes - lead);
  return Mapping(start + lead, size);
}

Result<Mapping> Mapping::OfFile(int fd, uint64_t size, int protection, int flags) {
  void* data = mmap(nullptr, size, protection, flags, fd, 0);
  if (data == MAP_FAILED) return Errno("map ", size, " bytes");
  return Mapping(static_cast<char*>(data), size);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Result<> Mapping::Map(Range range, const Fd& file, int sharing, bool accessible) const {
  if (mmap(data_ + range.start, range.size(), accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
           sharing | MAP_FIXED | MAP_NORESERVE, file.get(),
           static_cast<off_t>(range.start)) == MAP_FAILED) {
    return Errno("map guest memory");
  }
  return {};
}

Result<> Mapping::MakeAccessible(Range range) const {
  if (mprotect(data_ + range.start, range.size(), PROT_READ | PROT_WRITE) < 0) {
    return Errno("unprotect guest memory");
  }
  return {};
}

Result<> Mapping::MoveTo(Range range, const Mapping& other) const {
  if (mremap(data_ + range.start, range.size(), range.size(),
             MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
             other.data_ + range.start) == MAP_FAILED) {
    return Errno("move guest memory aside");
  }
  return {};
}

}  // namespace ramet::vmm
