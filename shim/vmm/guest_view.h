// Guest physical addresses as host memory. Every address that a guest gives goes through here.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "lib/base/result.h"
#include "shim/vmm/layout.h"

namespace ramet::vmm {

class GuestView {
 public:
  // The last `added_bytes` of `ram` have been added since the boot.
  explicit GuestView(std::span<char> ram, uint64_t added_bytes = 0)
      : ram_(ram.first(ram.size() - added_bytes)), added_(ram.last(added_bytes)) {}

  std::span<char> low() const { return ram_.first(std::min(ram_.size(), kHoleStart)); }
  std::span<char> high() const { return ram_.subspan(low().size()); }
  std::span<char> added() const { return added_; }
  uint64_t added_address() const {
    return kHoleEnd +
           (high().size() + kMemoryBlockBytes - 1) / kMemoryBlockBytes * kMemoryBlockBytes;
  }

  uint64_t AddressOf(uint64_t offset) const {
    if (offset >= ram_.size()) return added_address() + offset - ram_.size();
    return offset < kHoleStart ? offset : offset + kHoleEnd - kHoleStart;
  }

  // Null unless all `size` bytes are RAM.
  char* Find(uint64_t address, uint64_t size) const {
    if (address < kHoleEnd) return FindIn(low(), address, size);
    if (address < added_address()) return FindIn(high(), address - kHoleEnd, size);
    return FindIn(added_, address - added_address(), size);
  }

  Result<> Write(uint64_t address, std::string_view bytes) const {
    char* to = Find(address, bytes.size());
    if (to == nullptr) return Fail(bytes.size(), " bytes at ", address, " don't fit in memory");
    bytes.copy(to, bytes.size());
    return {};
  }

 private:
  static char* FindIn(std::span<char> region, uint64_t offset, uint64_t size) {
    if (offset >= region.size() || size > region.size() - offset) return nullptr;
    return region.data() + offset;
  }

  std::span<char> ram_;
  std::span<char> added_;
};

// The bytes of a plain structure.
template <typename T>
std::string_view BytesOf(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace ramet::vmm
