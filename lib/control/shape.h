// What the operator and a husk must work out alike from a machine's shape.
#pragma once

#include "proto/husk.pb.h"

namespace ramet::husk {

// Of its disk and its volumes together.
inline uint64_t DiskBytesOf(const Shape& shape) {
  uint64_t bytes = shape.disk_bytes();
  for (const Shape::Volume& volume : shape.volumes()) bytes += volume.size_bytes();
  return bytes;
}

}  // namespace ramet::husk
