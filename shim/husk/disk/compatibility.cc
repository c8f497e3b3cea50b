#include "shim/husk/disk/compatibility.h"

#include "lib/control/processor.h"
#include "shim/husk/base/shape.h"
#include "shim/husk/base/validation.h"
#include "shim/husk/kvm/processor.h"
#include "shim/store/extent_map.h"
#include "shim/store/image_format.h"
#include "shim/store/saved/blob.h"
#include "shim/vmm/kvm/cpuid.h"
#include "shim/vmm/layout.h"

namespace ramet::husk {
namespace {

using store::Corrupt;

// Each is a mapping, and a process may have 65,530.
constexpr int kMaxMemoryExtents = 16384;
constexpr size_t kMaxProcessorBytes = 1024;
constexpr size_t kMaxMsrs = 255;
constexpr size_t kMaxXsaveBytes = size_t{64} << 10;
constexpr int kMaxVsockConnections = 16384;
constexpr int kIrqchips = 3;

template <typename... Parts>
Error Incompatible(const Parts&... parts) {
  return {Cat(parts...), store::kIncompatible};
}

std::vector<uint64_t> DiskSizes(const Shape& shape) {
  std::vector<uint64_t> sizes = {shape.disk_bytes()};
  for (const Shape::Volume& volume : shape.volumes()) {
    sizes.insert(sizes.end(), CountDisks(volume), volume.size_bytes());
  }
  if (shape.modules_bytes() > 0) sizes.push_back(shape.modules_bytes());
  return sizes;
}

}  // namespace

Result<> CheckVmmVersion(const stored::Config& config) {
  if (config.vmm_state_version() <= snapshot::Machine::VERSION) return {};
  return Incompatible("its machine state has version ", config.vmm_state_version(),
                      ", and this node's VMM reads up to version ", int{snapshot::Machine::VERSION},
                      "; upgrade Ramet");
}

Result<> CheckCpu(const snapshot::Machine& machine, const Shape& shape, const Processor& node) {
  Processor guest = shape.has_processor() ? ProcessorOf(machine) : LeastProcessorOf(machine);
  // KVM runs it, with a clock that jumps.
  if (!shape.has_processor() && guest.tsc_khz() > node.most_tsc_khz()) guest.clear_tsc_khz();
  const std::string why = WhyUnfit(node, guest);
  if (why.empty()) return {};
  Processor at_any_rate = guest;
  at_any_rate.clear_tsc_khz();
  const bool a_baseline_helps =
      guest.vendor() == node.vendor() && !WhyUnfit(node, at_any_rate).empty();
  return Incompatible(
      "this node's CPU ", why, "; start it on a node like the one that saved it",
      a_baseline_helps ? ", or give all husks one --cpu-baseline and make it anew" : "");
}

Result<SnapshotMetadata> ReadMetadata(const stored::Config& config) {
  SnapshotMetadata metadata;
  if (!metadata.ParseFromString(config.heritage()) || metadata.ByteSizeLong() > store::kMiB ||
      !store::IsDigest(metadata.image_digest())) {
    return Corrupt("its description of the guest is malformed");
  }
  const Shape& shape = metadata.shape();
  if (const Result<> checked = Validate(shape); !checked) return Corrupt(checked.error().message);
  const snapshot::Snapshot& maps = config.maps();
  std::vector<uint64_t> disks;
  for (const snapshot::Disk& disk : maps.disks()) disks.push_back(disk.bytes());
  if (maps.memory_bytes() != shape.memory_bytes() || disks != DiskSizes(shape)) {
    return Corrupt("its memory or disks are not of the sizes that it declares");
  }
  if (shape.processor().ByteSizeLong() > kMaxProcessorBytes) {
    return Corrupt("its description of the CPU is larger than any can be");
  }
  if (maps.memory().starts_size() > kMaxMemoryExtents) {
    return Corrupt("its memory has over ", kMaxMemoryExtents, " extents");
  }
  // The layers can't be read without the key, so this can't be forged away.
  metadata.set_holds_secrets(!config.key_id().empty());
  metadata.set_guest_kernel(Printable(metadata.guest_kernel(), 64));
  return metadata;
}

Result<> CheckMachine(const snapshot::Machine& machine, const Shape& shape) {
  if (std::cmp_not_equal(machine.vcpus_size(), shape.cpus())) {
    return Corrupt("it has the state of ", machine.vcpus_size(), " vCPUs, not ", shape.cpus());
  }
  if (machine.irqchips_size() != kIrqchips ||
      std::cmp_not_equal(machine.devices_size(), vmm::kFirstDiskSlot + CountDisks(shape))) {
    return Corrupt("its devices are not those of a Ramet machine");
  }
  for (const snapshot::Vcpu& vcpu : machine.vcpus()) {
    if (vcpu.cpuid_entries().size() > vmm::kMaxCpuidEntries * sizeof(kvm_cpuid_entry2) ||
        vcpu.msr_entries().size() > kMaxMsrs * sizeof(kvm_msr_entry) ||
        vcpu.xsave().size() > kMaxXsaveBytes) {
      return Corrupt("a vCPU's state is larger than any can be");
    }
  }
  for (const snapshot::Virtio& device : machine.devices()) {
    if (device.vsock().connections_size() > kMaxVsockConnections) {
      return Corrupt("a device's state is larger than any can be");
    }
  }
  return {};
}

}  // namespace ramet::husk
