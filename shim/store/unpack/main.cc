// ramet-unpack OUTPUT [LAYER...] -- [ARCHIVE...]
//
// Applies tar archives to the disk that a chain of image layers makes, and leaves a new layer, with
// no blob yet, in the directory OUTPUT. It prints one byte for each MiB of the archives that it has
// read. The husk runs it in a jail, and trusts nothing that it leaves.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "lib/base/file.h"
#include "shim/store/saved/image_layer.h"
#include "shim/store/unpack/unpack.h"

namespace ramet::unpack {
namespace {

Result<> Run(std::span<const std::string> arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes == arguments.begin() || dashes == arguments.end()) {
    return Fail("usage: ramet-unpack OUTPUT [LAYER...] -- [ARCHIVE...]");
  }
  const std::string& output = arguments[0];
  std::vector<store::ImageLayer> chain;
  for (const std::string& path : std::span(arguments.begin() + 1, dashes)) {
    chain.push_back(TRY(store::ReadImageLayer(path)));
  }
  std::vector<Fd> archives;
  for (const std::string& path : std::span(dashes + 1, arguments.end())) {
    archives.push_back(TRY(Open(path, O_RDONLY)));
  }

  const Fd file = TRY(Open(output + store::kLayerDiskFile, O_RDWR | O_CREAT | O_EXCL));
  store::Top top;
  top.write = TRY(Duplicate(file.get()));
  top.read = TRY(Duplicate(file.get()));
  const auto progress = [told = uint64_t{0}](uint64_t bytes) mutable {
    for (; told < bytes / store::kMiB; ++told) (void)WriteAll(STDOUT_FILENO, ".");
  };
  const store::DiskState disk = TRY(Unpack(TRY(store::StackImageLayers(chain)), archives,
                                           std::move(top), store::kMaxImageSize, progress));
  if (ftruncate(file.get(), static_cast<off_t>(disk.bytes)) < 0) return Errno("size the layer");

  stored::ImageLayer description;
  snapshot::Map& changes = *description.mutable_changes();
  for (const auto& [range, layer] : disk.map.Slice({0, disk.bytes})) {
    // The first layer is the disk's base, and needs no map.
    if (!layer || layer->pinned || chain.empty()) continue;
    changes.add_starts(range.start);
    changes.add_lengths(range.size());
    changes.add_layers(0);
  }
  return WriteFile(output + store::kLayerDescriptionFile, description.SerializeAsString());
}

}  // namespace
}  // namespace ramet::unpack

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const ramet::Result<> result = ramet::unpack::Run(arguments);
  if (!result) (void)std::fputs(result.error().message.c_str(), stderr);
  // A checked build's search for leaks would need /proc, which the jail doesn't have.
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
