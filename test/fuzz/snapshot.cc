// What an archive, a registry or a VMM says of a snapshot or an image.
#include <sys/socket.h>

#include "lib/base/frame.h"
#include "shim/husk/disk/compatibility.h"
#include "shim/husk/kvm/processor.h"
#include "shim/husk/vmm/validate_snapshot.h"
#include "shim/store/escrow.h"
#include "shim/store/image_format.h"
#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"
#include "shim/store/saved/manifest.h"
#include "shim/store/saved/pages.h"
#include "test/fuzz/fuzz.h"

namespace ramet {
namespace {

constexpr uint64_t kBytes = uint64_t{1} << 20;

std::vector<Fd> Layers(size_t count) {
  std::vector<Fd> fds;
  while (fds.size() < count) fds.push_back(Must(store::MakeMemfd("layer", kBytes)));
  return fds;
}

void AsText(const std::string& text) {
  if (const auto manifest = store::ParseManifest(text)) {
    for (const store::Blob& blob : manifest->Blobs()) Require(store::IsDigest(blob.digest));
  }
  if (const auto blob = store::ParseIndex(text)) Require(store::IsDigest(blob->digest));
  if (const auto digest = store::SelectImage(text)) Require(store::IsDigest(*digest));
  if (const auto manifest = store::ParseImageManifest(text)) {
    Require(store::IsDigest(manifest->config));
    for (const auto& layer : manifest->layers) Require(store::IsDigest(layer.digest));
  }
  if (const auto reference = store::ParseReference(text))
    Require(IsPlainText(reference->repository));
  (void)store::ParseImageConfig(text);
}

void AsConfiguration(const std::string& bytes) {
  stored::Config peek;
  (void)peek.ParseFromString(bytes);
  const store::Manifest manifest{.layers = std::vector<store::Blob>(peek.layers_size() + 1)};
  if (const auto config = store::ParseConfig(bytes, manifest)) (void)husk::ReadMetadata(*config);
}

void AsState(const std::string& bytes) {
  husk::Snapshot snapshot;
  snapshot::Snapshot& state = snapshot.state;
  if (!state.ParseFromString(bytes)) return;
  husk::Shape shape;
  shape.set_cpus(state.machine().vcpus_size());
  shape.set_memory_bytes(kBytes);
  if (husk::CheckMachine(state.machine(), shape))
    (void)husk::CheckCpu(state.machine(), shape, husk::ProcessorOf(state.machine()));

  std::vector<Fd> fds = Layers(3);
  if (const auto reader = store::LayerReader::Create(state, fds)) {
    if (const auto map = reader->Read(state.memory(), kBytes)) {
      for (const auto& extent : map->Extents()) Require(extent.range.end <= kBytes);
    }
    if (const auto patch = reader->Read(state.patch(), kBytes)) {
      std::vector<char> memory(kBytes);
      Require(!!store::Apply(*patch, memory));
    }
  }
  state.set_memory_bytes(kBytes);
  snapshot.fds = Layers(std::min(state.layers_size(), 3));
  if (husk::ValidateSnapshot(snapshot, shape)) Require(snapshot.MemoryBytes() == 0);
}

void AsPages(const std::string& bytes) {
  Input input(bytes);
  stored::Layer sizes;
  sizes.set_file_bytes(kBytes);
  sizes.set_data_bytes(input.Take() * store::kPageBytes);
  const Fd file = Must(store::MakeMemfd("layer", 2 * kBytes));
  const auto stream = [&](const store::Sink& sink) -> Result<> {
    while (!input.empty()) {
      TRY(sink(input.Bytes(input.Take() % 32)));
      TRY(sink(std::string(input.Take() % 4 * store::kPageBytes, 'x')));
    }
    return {};
  };
  (void)store::DecodePages(stream, sizes, file);
  Require(store::UsageOf(file).bytes <= sizes.data_bytes() &&
          lseek(file.get(), kBytes, SEEK_DATA) < 0);
}

// The same bytes are the description and the start of the first disk's ledger.
void AsEscrow(const std::string& bytes) {
  std::vector<Fd> fds = Layers(2);
  const Fd file = Must(store::MakeMemfd("escrow", 2 * store::Ledger::kMaxBytes));
  Must(WriteAll(file.get(), EncodeFrame(bytes)));
  Must(WriteAllAt(file.get(), bytes, store::Ledger::kMaxBytes));
  const auto [slot, box] = Must(SocketPair(SOCK_SEQPACKET));
  Must(SendFrame(slot.get(), "", kNoDeadline, std::array{fds[0].get(), fds[1].get(), file.get()}));
  if (const auto salvage = store::ReadEscrow(box))
    Require(std::ssize(salvage->fds) >= salvage->state.layers_size());
}

}  // namespace

void Fuzz(const std::string& bytes) {
  AsText(bytes);
  AsConfiguration(bytes);
  AsState(bytes);
  AsPages(bytes);
  AsEscrow(bytes);
}

}  // namespace ramet
