#include "shim/husk/vmm/validate_snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "shim/husk/base/shape.h"
#include "shim/store/layer_table.h"

namespace ramet::husk {
namespace {

// The longest is that of a layer from disk: its digest and its size.
constexpr size_t kMaxIdBytes = 128;

// Each descriptor must be named once.
Result<> Claim(const Snapshot& snapshot, uint32_t index, mode_t type, std::set<uint32_t>& claimed) {
  struct stat file {};
  if (index >= snapshot.fds.size() || !claimed.insert(index).second ||
      fstat(snapshot.fds[index].get(), &file) < 0 || (file.st_mode & S_IFMT) != type) {
    return Fail("descriptor ", index, " is missing, named twice or of the wrong kind");
  }
  return {};
}

Result<> CheckMap(const snapshot::Snapshot& state, const snapshot::Map& map) {
  const auto known = [&](uint32_t layer) { return std::cmp_less(layer, state.layers_size()); };
  if (map.lengths_size() != map.starts_size() || map.layers_size() != map.starts_size() ||
      !std::ranges::all_of(map.layers(), known)) {
    return Fail("a map is malformed");
  }
  return {};
}

// One that could shrink would kill whoever maps it.
Result<> CheckMemoryLayer(const Fd& fd, uint64_t bytes) {
  constexpr int kFixedSize = F_SEAL_SHRINK | F_SEAL_GROW;
  const int seals = fcntl(fd.get(), F_GET_SEALS);
  struct stat file {};
  if (seals < 0 || (seals & kFixedSize) != kFixedSize || fstat(fd.get(), &file) < 0 ||
      std::cmp_less(file.st_size, bytes)) {
    return Fail("a layer of memory is not a memfd of a fixed size that holds its extents");
  }
  return {};
}

}  // namespace

Result<> ValidateSnapshot(Snapshot& snapshot, const Shape& shape) {
  const snapshot::Snapshot& state = snapshot.state;
  if (state.memory_bytes() - shape.memory_bytes() >= 2 * store::kMiB ||
      std::cmp_not_equal(state.machine().vcpus_size(), shape.cpus())) {
    return Fail("it is of a machine of another shape");
  }
  return ValidateLayers(snapshot, shape);
}

Result<> ValidateLayers(Snapshot& snapshot, const Shape& shape) {
  const snapshot::Snapshot& state = snapshot.state;
  if (state.disks_size() != CountDisks(shape)) return Fail("it is of a machine of another shape");
  TRY(CheckMap(state, state.memory()));
  for (const snapshot::Disk& disk : state.disks()) {
    TRY(CheckMap(state, disk.map()));
    if (std::cmp_greater_equal(disk.base(), state.layers_size())) return Fail("a disk has no base");
  }

  const std::map<uint32_t, uint64_t> ends = store::EndsOfLayers(state.memory());
  std::set<uint32_t> claimed;
  for (uint32_t index = 0; const snapshot::Layer& layer : state.layers()) {
    if (layer.id().size() > kMaxIdBytes) return Fail("a layer's id is too long");
    if (layer.has_copier_fd()) TRY(Claim(snapshot, layer.copier_fd(), S_IFSOCK, claimed));
    TRY(Claim(snapshot, layer.fd(), S_IFREG, claimed));
    Fd& fd = snapshot.fds[layer.fd()];
    if (const auto end = ends.find(index++); end != ends.end())
      TRY(CheckMemoryLayer(fd, end->second));
    // A new layer isn't sealed yet, and its source holds it open for writing.
    fd = TRY(store::ReopenReadOnly(fd.get()));
  }
  if (claimed.size() != snapshot.fds.size()) return Fail("it has descriptors that are no layer's");
  return {};
}

}  // namespace ramet::husk
