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
  explicit GuestView(std::span<char> ram) : ram_(ram) {}

  std::span<char> low() const { return ram_.first(std::min(ram_.size(), kHoleStart)); }
  std::span<char> high() const { return ram_.subspan(low().size()); }

  // Null unless all `size` bytes are RAM.
  char* Find(uint64_t address, uint64_t size) const {
    const std::span<char> region = address < kHoleEnd ? low() : high();
    const uint64_t offset = address < kHoleEnd ? address : address - kHoleEnd;
    if (offset >= region.size() || size > region.size() - offset) return nullptr;
    return region.data() + offset;
  }

  Result<> Write(uint64_t address, std::string_view bytes) const {
    char* to = Find(address, bytes.size());
    if (to == nullptr) return Fail(bytes.size(), " bytes at ", address, " don't fit in memory");
    bytes.copy(to, bytes.size());
    return {};
  }

 private:
  std::span<char> ram_;
};

// The bytes of a plain structure.
template <typename T>
std::string_view BytesOf(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace ramet::vmm
