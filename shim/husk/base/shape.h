// How many block devices a machine has.
#pragma once

#include "proto/husk.pb.h"

namespace ramet::husk {

// A Fresh volume has the mounted disk, a blank one for the next fork, and one that files which were
// open at the last fork may keep busy.
inline int CountDisks(const Shape::Volume& volume) { return volume.fresh() ? 3 : 1; }

// The image's, each volume's, and then that of the kernel's modules.
inline int CountDisks(const Shape& shape) {
  int disks = shape.modules_bytes() > 0 ? 2 : 1;
  for (const Shape::Volume& volume : shape.volumes()) disks += CountDisks(volume);
  return disks;
}

}  // namespace ramet::husk
