#include "shim/husk/base/validation.h"

#include "shim/store/extent_map.h"
#include "shim/store/image_format.h"
#include "shim/store/saved/manifest.h"
#include "shim/vmm/layout.h"

namespace ramet::husk {
namespace {

using store::kMiB;

constexpr uint64_t kMaxDiskBytes = uint64_t{1} << 40;
constexpr int kMaxVolumes = 4;
constexpr int kMaxPorts = 16;
constexpr int kMaxMembers = 1000;

Result<> CheckName(std::string_view what, const std::string& name) {
  if (name.empty() || name.size() > 63 ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    return Fail(what, " \"", Printable(name, 80), "\" is not 1 to 63 of a-z, 0-9 and -");
  }
  return {};
}

Result<> CheckRange(std::string_view what, uint64_t value, uint64_t low, uint64_t high) {
  if (value < low || value > high) return Fail(what, " is ", value, ", not ", low, " to ", high);
  return {};
}

Result<> CheckManifest(const Blob& manifest) {
  if (!store::IsDigest(manifest.digest())) return Fail("its digest is malformed");
  return CheckRange("the manifest's size", manifest.size(), 1, store::kMaxManifestBytes);
}

}  // namespace

Result<> Validate(const Shape& shape) {
  TRY(CheckRange("the number of CPUs", shape.cpus(), 1, vmm::kMaxCpus));
  TRY(CheckRange("the memory's size", shape.memory_bytes(), 128 * kMiB, vmm::kMaxMemoryBytes));
  TRY(CheckRange("the disk's size", shape.disk_bytes(), kMiB, kMaxDiskBytes));
  TRY(CheckRange("the size of the modules' disk", shape.modules_bytes(), 0, 1024 * kMiB));
  TRY(CheckRange("the number of volumes", shape.volumes_size(), 0, kMaxVolumes));
  for (const Shape::Volume& volume : shape.volumes()) {
    TRY(CheckRange("a volume's size", volume.size_bytes(), kMiB, kMaxDiskBytes));
  }
  return {};
}

Result<> Validate(const Size& size) {
  TRY(CheckRange("the number of CPUs", size.cpus(), 0, vmm::kMaxCpus));
  TRY(CheckRange("the memory's size", size.memory_bytes(), 0, vmm::kMaxMemoryBytes));
  return CheckRange("the disk's size", size.disk_bytes(), 0, kMaxDiskBytes);
}

Result<> Validate(const Ref& ref) {
  TRY(CheckName("the namespace", ref.ns()));
  return CheckName("the id", ref.id());
}

Result<> Validate(const StartRequest& request) {
  TRY(Validate(request.ref()));
  TRY(Validate(request.size()));
  if (request.has_image()) return Validate(request.image().shape());
  if (request.has_branch()) return CheckName("the Branch", request.branch().id());
  return CheckName("the fork point", request.fork_point());
}

Result<> Validate(const MakeBranchRequest& request) {
  if (request.source_case() == MakeBranchRequest::SOURCE_NOT_SET) return Fail("it has no source");
  if (request.has_upload()) TRY(CheckManifest(request.upload()));
  if (request.has_peer()) TRY(CheckManifest(request.peer().manifest()));
  return Validate(request.ref());
}

Result<> Validate(const KeepPoolRequest& request) {
  TRY(CheckRange("the number of members", request.members(), 0, kMaxMembers));
  if (request.members() > 0) TRY(CheckName("the Branch", request.branch().id()));
  return Validate(request.ref());
}

Result<> Validate(const SetPortsRequest& request) {
  TRY(CheckRange("the number of ports", request.ports_size(), 0, kMaxPorts));
  for (const uint32_t port : request.ports()) TRY(CheckRange("a port", port, 1, UINT16_MAX));
  return Validate(request.ref());
}

Result<> Validate(const FetchVmRequest& request) {
  TRY(CheckManifest(request.peer().manifest()));
  return Validate(request.ref());
}

Result<> Validate(const WriteUploadRequest& request) {
  TRY(CheckName("the attempt", request.attempt()));
  return Validate(request.ref());
}

Result<> Validate(const CallRequest& request) {
  if (request.request().kind_case() < agent::Request::kStart) {
    return Fail("only requests about processes can be passed to a guest");
  }
  return Validate(request.ref());
}

}  // namespace ramet::husk
