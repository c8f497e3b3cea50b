// A scatter-gather list: one run of bytes that lies in several pieces of memory.
#pragma once

#include <absl/container/inlined_vector.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>

namespace ramet::store {

class Scatter {
 public:
  Scatter() = default;
  Scatter(void* data, size_t size) { Add(data, size); }

  void Add(void* data, size_t size) {
    if (size == 0) return;
    pieces_.push_back({data, size});
    size_ += size;
  }
  size_t size() const { return size_; }
  std::span<const iovec> pieces() const { return {pieces_.data(), pieces_.size()}; }
  int count() const { return static_cast<int>(pieces_.size()); }

  // Up to `size` bytes from `offset` on.
  Scatter Part(size_t offset, size_t size = static_cast<size_t>(-1)) const;

  // These copy the first `size` bytes, or return false if there are fewer.
  bool Read(void* to, size_t size) const;
  bool Write(const void* from, size_t size) const;
  void Zero() const;

 private:
  absl::InlinedVector<iovec, 1> pieces_;
  size_t size_ = 0;
};

}  // namespace ramet::store
