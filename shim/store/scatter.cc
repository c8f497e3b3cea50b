#include "shim/store/scatter.h"

#include <algorithm>
#include <cstring>

namespace ramet::store {

Scatter Scatter::Part(size_t offset, size_t size) const {
  Scatter part;
  if (size >= size_) part.pieces_.reserve(pieces_.size());
  for (const iovec& piece : pieces_) {
    if (part.size_ == size) break;
    const size_t skip = std::min(offset, piece.iov_len);
    offset -= skip;
    part.Add(static_cast<char*>(piece.iov_base) + skip,
             std::min(piece.iov_len - skip, size - part.size()));
  }
  return part;
}

bool Scatter::Read(void* to, size_t size) const {
  if (size > size_) return false;
  for (const Scatter part = Part(0, size); const iovec& piece : part.pieces_) {
    to = mempcpy(to, piece.iov_base, piece.iov_len);
  }
  return true;
}

bool Scatter::Write(const void* from, size_t size) const {
  if (size > size_) return false;
  for (const Scatter part = Part(0, size); const iovec& piece : part.pieces_) {
    std::memcpy(piece.iov_base, from, piece.iov_len);
    from = static_cast<const char*>(from) + piece.iov_len;
  }
  return true;
}

void Scatter::Zero() const {
  for (const iovec& piece : pieces_) std::memset(piece.iov_base, 0, piece.iov_len);
}

}  // namespace ramet::store
