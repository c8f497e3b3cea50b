#include "shim/husk/disk/peer.h"

#include <fcntl.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include "lib/rpc/tls.h"
#include "proto/husk.grpc.pb.h"
#include "shim/husk/disk/local_snapshots.h"
#include "shim/store/disk.h"

namespace ramet::husk {
namespace {

constexpr auto kChunkTimeout = std::chrono::minutes(1);

class Remote {
 public:
  Remote(const Options& options, const Ref& ref, const Peer& peer)
      : address_(peer.address()),
        stub_(Husk::NewStub(rpc::DialHusk(peer.address(), options.tls_directory))) {
    *request_.mutable_ref() = ref;
  }

  using Method = grpc::Status (Husk::Stub::*)(grpc::ClientContext*, const ReadBlobRequest&, Chunk*);

  Result<std::string> Read(Method method, const std::string& digest, uint64_t offset) {
    request_.set_digest(digest);
    request_.set_offset(offset);
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kChunkTimeout);
    Chunk chunk;
    const grpc::Status status = (*stub_.*method)(&context, request_, &chunk);
    if (!status.ok())
      return Fail("the husk at ", address_, ": ", Printable(status.error_message()));
    return std::move(*chunk.mutable_data());
  }

  Result<> Fetch(const store::Blob& blob, const store::Folder& folder,
                 const std::function<void(uint64_t)>& arrived) {
    const std::string partial = folder.PathOf("partial");
    const Fd file = TRY(Open(partial, O_WRONLY | O_CREAT | O_TRUNC));
    TRY(store::CheckRoom(file, blob.size, folder.keep_free_bytes()));
    for (uint64_t offset = 0; offset < blob.size;) {
      const std::string data = TRY(Read(&Husk::Stub::ReadBlob, blob.digest, offset));
      if (data.empty()) break;
      TRY(WriteAll(file.get(), data));
      offset += data.size();
      arrived(data.size());
    }
    return folder.Admit(partial, blob);
  }

 private:
  const std::string address_;
  const std::unique_ptr<Husk::Stub> stub_;
  ReadBlobRequest request_;
};

}  // namespace

Result<> FetchBlobs(const Options& options, const Ref& ref, const Peer& peer,
                    const store::Folder& folder, const store::LayerStore& layers,
                    const store::Progress& progress) {
  Remote remote(options, ref, peer);
  const store::Blob manifest = FromMessage(peer.manifest());
  TRY(folder.Create());
  TRY(remote.Fetch(manifest, folder, [](uint64_t) {}));
  const store::Manifest parts = TRY(folder.ReadManifest(manifest));
  if (!folder.Share(parts.config)) TRY(remote.Fetch(parts.config, folder, [](uint64_t) {}));
  layers.AdoptImageLayers(folder, TRY(folder.Read(manifest)));
  std::vector<store::Blob> missing = parts.Blobs();
  std::erase_if(missing, [&](const store::Blob& blob) { return folder.Share(blob); });
  uint64_t done = 0, total = 0;
  for (const store::Blob& blob : missing) total += blob.size;
  for (const store::Blob& blob : missing) {
    TRY(remote.Fetch(blob, folder, [&](uint64_t bytes) { progress(done += bytes, total); }));
  }
  return {};
}

Result<VmRecord> FetchVmRecord(const Options& options, const Ref& ref, const Peer& peer) {
  const std::string bytes =
      TRY(Remote(options, ref, peer).Read(&Husk::Stub::ReadRecord, peer.manifest().digest(), 0));
  VmRecord record;
  if (!record.ParseFromString(bytes)) return Fail("the other node's record is malformed");
  return record;
}

}  // namespace ramet::husk
