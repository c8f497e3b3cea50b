// What the operator and a husk must work out alike from a machine's shape.
#pragma once

#include <algorithm>

#include "proto/husk.pb.h"

namespace ramet::husk {

inline constexpr uint32_t kMachineVersion = 1;
// Linux takes memory in blocks of this size.
inline constexpr uint64_t kMemoryStepBytes = uint64_t{128} << 20;

// Whether its guest can grow, and boot again.
inline bool IsWholeMachine(const Shape& shape) { return shape.machine_version() > 0; }

// As near to `size` as a guest comes while it runs.
inline Shape Grown(Shape shape, const Size& size) {
  constexpr uint64_t kMostBytes = uint64_t{32} << 30;
  if (!IsWholeMachine(shape)) return shape;
  while (shape.memory_bytes() < size.memory_bytes() &&
         shape.memory_bytes() + kMemoryStepBytes <= kMostBytes) {
    shape.set_memory_bytes(shape.memory_bytes() + kMemoryStepBytes);
  }
  shape.set_disk_bytes(std::max(shape.disk_bytes(), size.disk_bytes()));
  return shape;
}

// The same, for one that boots.
inline Shape GrownAtBoot(Shape shape, const Size& size) {
  shape.set_cpus(std::max(shape.cpus(), size.cpus()));
  shape.set_memory_bytes(std::max(shape.memory_bytes(), size.memory_bytes()));
  shape.set_disk_bytes(std::max(shape.disk_bytes(), size.disk_bytes()));
  return shape;
}

inline bool IsLarger(const Shape& shape, const Shape& than) {
  return shape.cpus() > than.cpus() || shape.memory_bytes() > than.memory_bytes() ||
         shape.disk_bytes() > than.disk_bytes();
}

// Whether a Resize has anything to do.
inline bool IsToGrow(const Vm& vm, const Size& size) {
  return vm.has_growing_to() || IsLarger(Grown(vm.shape(), size), vm.shape());
}

// Of its disk and its volumes together.
inline uint64_t DiskBytesOf(const Shape& shape) {
  uint64_t bytes = shape.disk_bytes();
  for (const Shape::Volume& volume : shape.volumes()) bytes += volume.size_bytes();
  return bytes;
}

}  // namespace ramet::husk
