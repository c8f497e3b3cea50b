#include "shim/husk/vmm/boot.h"

#include <fcntl.h>

#include <filesystem>

#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/base/shape.h"
#include "shim/husk/kvm/processor.h"
#include "shim/store/layer_table.h"
#include "shim/store/memfd.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;
using store::kMiB;

constexpr auto kBootTimeout = 5min;
constexpr auto kRepairTimeout = 30min;
constexpr auto kTrialTimeout = 2min;
constexpr auto kConnectInterval = 20ms;

constexpr std::string_view kKernelArgs =
    // Each byte on the console is an exit. A panic or a reboot ends the VM.
    "console=ttyS0 quiet loglevel=1 reboot=t panic=-1 "
    // Hardware that isn't there.
    "pci=off initcall_blacklist=cmos_init swiotlb=noforce no_timer_check "
    // Work that would slow the boot, or dirty a child's pages.
    "cryptomgr.notests init_on_alloc=0 audit=0 transparent_hugepage=madvise "
    "lsm=landlock,yama cgroup.memory=nokmem,nosocket psi=0 "
    // Freed pages that wait on a processor's own list are never reported to the balloon.
    "sysctl.vm.percpu_pagelist_high_fraction=1024 "
    // A child walks the whole table for its source's connections, and by default it grows with
    // memory.
    "thash_entries=2048 "
    // Memory that is added describes itself, so a small guest can take any amount.
    "memory_hotplug.memmap_on_memory=1 "
    // Timers that would wake an idle guest.
    "nowatchdog tsc=reliable cpuidle.off=1 sysctl.vm.stat_interval=120 "
    "sysctl.vm.compaction_proactiveness=0 sysctl.vm.dirty_writeback_centisecs=3000 ";

uint64_t RoundUp(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

void AddDisks(snapshot::Snapshot& blank, uint32_t base_fd, uint64_t bytes, int count) {
  for (int i = 0; i < count; ++i) {
    snapshot::Disk& disk = *blank.add_disks();
    disk.set_bytes(bytes);
    disk.set_base(blank.layers_size());
  }
  blank.add_layers()->set_fd(base_fd);
}

// Its disks, but for that of the modules.
Result<Snapshot> NewDisks(const Options& options, const store::Image& image, const Shape& shape) {
  Snapshot disks;
  store::LayerWriter layers(disks.state);
  *disks.state.add_disks() = layers.Add(image.disk);
  disks.state.mutable_disks(0)->set_bytes(RoundUp(shape.disk_bytes(), kMiB));
  for (const int fd : layers.fds()) disks.fds.push_back(TRY(Duplicate(fd)));
  for (const Shape::Volume& volume : shape.volumes()) {
    const uint64_t bytes = RoundUp(volume.size_bytes(), kMiB);
    AddDisks(disks.state, disks.fds.size(), bytes, CountDisks(volume));
    disks.fds.push_back(TRY(store::MakeEmptyDisk(options.images.scratch_directory, bytes)));
  }
  return disks;
}

Result<> PowerOn(const Options& options, const VmmProcess& vmm, const snapshot::Snapshot& disks,
                 const std::vector<Fd>& layers, const Fd& modules, const Shape& shape) {
  vmm::Request request;
  vmm::Boot& boot = *request.mutable_boot();
  Attachments attachments(layers);
  boot.set_cpus(shape.cpus());
  boot.set_cpu_baseline(options.cpu_baseline);
  boot.set_kernel_fd(attachments.Add(TRY(Open(options.kernel, O_RDONLY))));
  boot.set_initramfs_fd(attachments.Add(TRY(Open(options.initramfs, O_RDONLY))));
  boot.set_command_line(KernelArguments(options));

  snapshot::Snapshot& blank = *boot.mutable_blank() = disks;
  blank.set_memory_bytes(RoundUp(shape.memory_bytes(), 2 * kMiB));
  if (modules) {
    AddDisks(blank, attachments.Add(TRY(Duplicate(modules.get()))), shape.modules_bytes(), 1);
  }
  TRY(attachments.AddTops(options, blank.disks_size(), *boot.mutable_tops()));

  TRY(vmm.cgroup().AllowMemory(shape));
  TRY(vmm.cgroup().AllowProcessors(shape.cpus()));
  const vmm::Reply reply = TRY(vmm.Call(request, attachments.fds(), After(kBootTimeout)));
  if (reply.code() != vmm::Reply::OK) return Fail("boot the VM: ", reply.error());
  return {};
}

// The guest refuses connections between loading its driver and starting to listen.
Result<agent::Response> AskBootingAgent(const VmmProcess& vmm, const agent::Request& request,
                                        Deadline deadline) {
  for (;;) {
    const Fd agent = TRY(vmm.ConnectToAgent());
    (void)SendFrame(agent.get(), request.SerializeAsString(), deadline);
    auto response = ReceiveMessage<agent::Response>(agent.get(), kMaxAgentFrameBytes, deadline);
    if (response || response.error().code != ECONNRESET || Clock::now() > deadline) return response;
    if (Poll(vmm.exit_fd(), POLLIN, After(kConnectInterval))) return Fail("it stopped");
  }
}

// What the husk that boots a machine sets.
Shape AsBooted(Shape shape, const Fd& modules) {
  shape.set_modules_bytes(modules ? lseek(modules.get(), 0, SEEK_END) : 0);
  shape.set_machine_version(kMachineVersion);
  return shape;
}

// For a machine that has been powered on.
Result<Snapshot> CaptureOnceBooted(const Options& options, const VmmProcess& vmm,
                                   const agent::Request& boot, const Shape& shape) {
  const Result<agent::Response> response =
      AskBootingAgent(vmm, boot, After(boot.boot().again() ? kRepairTimeout : kBootTimeout));
  if (!response) {
    // One that is only slow may boot when its node has less to do.
    return Because(
        response.error().code == ETIMEDOUT ? Failure::INTERNAL : Failure::GUEST_EXITED,
        Cat("the guest did not boot (", response.error().message, "): ", vmm.ExitReason()));
  }
  if (!response->has_done()) {
    return Because(Failure::START_FAILED, Printable(response->error().message()));
  }
  Snapshot snapshot = TRY(CaptureVmm(options, vmm, shape)).snapshot;
  *snapshot.metadata.mutable_shape() = shape;
  *snapshot.metadata.mutable_shape()->mutable_processor() = ProcessorOf(snapshot.state.machine());
  vmm.Stop();
  return snapshot;
}

}  // namespace

std::string KernelArguments(const Options& options) {
  return Cat(kKernelArgs, options.kernel_args);
}

agent::Request BootRequest(const store::Image& image, const Shape& shape) {
  agent::Request request;
  agent::Boot& boot = *request.mutable_boot();
  boot.set_user(image.user);
  boot.set_working_directory(image.working_directory);
  for (const std::string& entry : image.env) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) continue;
    agent::Variable& variable = *boot.add_env();
    variable.set_name(entry.substr(0, equals));
    variable.set_value(entry.substr(equals + 1));
  }
  uint32_t disk = 1;
  for (const Shape::Volume& volume : shape.volumes()) {
    agent::Boot::Volume& mount = *boot.add_volumes();
    mount.set_mount_path(volume.mount_path());
    mount.set_fresh(volume.fresh());
    for (int i = 0; i < CountDisks(volume); ++i) mount.add_disks(disk++);
  }
  if (shape.modules_bytes() > 0) boot.set_modules_disk(disk);
  return request;
}

Result<> BootTrial(const Options& options, const VmmProcess& vmm) {
  Shape shape;
  shape.set_cpus(1);
  shape.set_memory_bytes(128 * kMiB);
  TRY(PowerOn(options, vmm, {}, {}, Fd(), shape));
  agent::Request request;
  request.mutable_list();
  const Result<agent::Response> response = AskBootingAgent(vmm, request, After(kTrialTimeout));
  if (response) return {};
  return Fail("its agent didn't answer (", response.error().message, "): ", vmm.ExitReason());
}

Result<Fd> LoadModulesDisk(const Options& options) {
  const std::string path =
      std::filesystem::path(options.initramfs).replace_filename("modules.ext4");
  const Result<std::string> bytes = ReadFile(path, 1024 * kMiB);
  if (!bytes) return bytes.error().code == ENOENT ? Result<Fd>(Fd()) : bytes.error();
  const Fd disk = TRY(store::MakeMemfd("ramet-modules", RoundUp(bytes->size(), kMiB)));
  TRY(WriteAll(disk.get(), *bytes));
  TRY(store::Seal(disk));
  return store::ReopenReadOnly(disk.get());
}

Result<Snapshot> BootTemplate(const Options& options, const VmmProcess& vmm,
                              const store::Image& image, const Fd& modules, Shape shape) {
  shape = AsBooted(shape, modules);
  if (image.disk.bytes > shape.disk_bytes()) {
    return Because(Failure::START_FAILED,
                   Cat("the image needs a disk of ", RoundUp(image.disk.bytes, kMiB) / kMiB,
                       "Mi or more; raise resources.disk"));
  }
  const Snapshot disks = TRY(NewDisks(options, image, shape));
  TRY(PowerOn(options, vmm, disks.state, disks.fds, modules, shape));
  Snapshot snapshot = TRY(CaptureOnceBooted(options, vmm, BootRequest(image, shape), shape));
  for (snapshot::Layer& layer : *snapshot.state.mutable_layers()) layer.set_pinned(true);
  snapshot.metadata.set_image_digest(image.digest);
  return snapshot;
}

Result<Snapshot> BootAgain(const Options& options, const VmmProcess& vmm, const Snapshot& disks,
                           const Fd& modules, Shape shape) {
  shape = AsBooted(shape, modules);
  snapshot::Snapshot own = disks.state;
  // It gets today's kernel, and so today's modules.
  if (disks.metadata.shape().modules_bytes() > 0) own.mutable_disks()->RemoveLast();
  own.mutable_disks(0)->set_bytes(shape.disk_bytes());
  TRY(PowerOn(options, vmm, own, disks.fds, modules, shape));
  agent::Request request = BootRequest({}, shape);
  request.mutable_boot()->set_again(true);
  return CaptureOnceBooted(options, vmm, request, shape);
}

}  // namespace ramet::husk
