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
  for (auto piece = pieces_.begin(); size > 0; ++piece) {
    const size_t part = std::min(size, piece->iov_len);
    to = mempcpy(to, piece->iov_base, part);
    size -= part;
  }
  return true;
}

bool Scatter::Write(const void* from, size_t size) const {
  if (size > size_) return false;
  for (auto piece = pieces_.begin(); size > 0; ++piece) {
    const size_t part = std::min(size, piece->iov_len);
    std::memcpy(piece->iov_base, from, part);
    from = static_cast<const char*>(from) + part;
    size -= part;
  }
  return true;
}

void Scatter::Zero() const {
  for (const iovec& piece : pieces_) std::memset(piece.iov_base, 0, piece.iov_len);
}

}  // namespace ramet::store
