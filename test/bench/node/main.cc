// ramet-bench: the measurements that are taken on a node. test/bench/on-node starts it, and so does
// counted.py.
#include <cpuid.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "shim/store/images/conversion.h"
#include "test/bench/node/meter.h"
#include "test/bench/node/peer.h"
#include "test/bench/node/scenarios.h"

namespace ramet::bench {
namespace {

constexpr size_t kFixedArguments = 4;

// `directory` leads to an image that `ramet-husk preload` has converted.
Result<store::Image> OpenImage(const std::string& directory) {
  const std::filesystem::path path = std::filesystem::canonical(directory);
  std::string digest = path.filename();
  std::ranges::replace(digest, '-', ':');
  return store::OpenImage({.preloaded_directory = path.parent_path().parent_path()}, path, digest);
}

// For the kernels of all guests, the peers' too.
std::string GuestArguments() {
  std::string arguments = std::getenv("RAMET_BENCH_MITIGATIONS") ? "" : "mitigations=off";
  std::array<unsigned, 4> hypervisor{};
  __cpuid(0x40000000, hypervisor[0], hypervisor[1], hypervisor[2], hypervisor[3]);
  if (std::memcmp(&hypervisor[1], "TCGTCGTCGTCG", 12) != 0) return arguments;
  // QEMU's emulated VMRUN delivers an injected interrupt and also leaves it pending, until the next
  // exit or exception. If a counted clock reaches one of the node's timers before that, the guest
  // takes it again with interrupts off, and spins for ever on a lock that its handler holds. So
  // each handler begins with a breakpoint: past the function's ftrace call, and never made into a
  // jump.
  return arguments +
         " kprobe_event=p,irq_enter_rcu+9 sysctl.debug.kprobes-optimization=0 trace_buf_size=4k";
}

// Not a measurement: it has the scenarios that follow it profiled.
Result<> Profile(Rig& rig, int /*rounds*/) {
  const Vm guest = TRY(rig.StartSource(kGuestMebibytes));
  return StartProfiling(TRY(Run(guest.dial(), {"cat", "/proc/kallsyms"})));
}

Result<> Measure(const std::vector<std::string>& arguments) {
  if (arguments.size() <= kFixedArguments) {
    return Fail("usage: ramet-bench DISK_DIRECTORY TMPFS_DIRECTORY CGROUP ROUNDS SCENARIO...");
  }
  const std::string& work = arguments[0];
  const husk::Options& options = *new husk::Options{.state_directory = work,
                                                    .run_directory = arguments[1],
                                                    .cgroup = arguments[2],
                                                    .vmm = work + "/ramet-vmm",
                                                    .kernel = work + "/vmlinux",
                                                    .initramfs = work + "/initramfs.cpio",
                                                    .kernel_args = GuestArguments()};
  const int rounds = std::stoi(arguments[3]);
  const store::Image image = TRY(OpenImage(work + "/image"));
  Rig& rig = *TRY(Rig::Create(options, image));

  const auto peer = [&](auto measure, const char* name, StartPeer start,
                        const std::string& program) {
    return [=, &options, &image](Rig&, int count) {
      return measure(name, start, {program, options, options.run_directory}, image, count);
    };
  };
  const std::string firecracker = work + "/firecracker";
  const std::map<std::string, std::function<Result<>(Rig&, int)>> scenarios = {
      {"starts", MeasureStarts},
      {"dirty", MeasureDirty},
      {"large", MeasureLarge},
      {"largest", MeasureLargest},
      {"width", MeasureWidth},
      {"memory", MeasureMemory},
      {"depth", MeasureDepth},
      {"repeats", MeasureRepeats},
      {"branches", MeasureBranches},
      {"io", MeasureIo},
      {"profile", Profile},
      {"qemu", peer(MeasurePeer, "qemu", StartQemu, "qemu-system-x86_64")},
      {"firecracker", peer(MeasurePeer, "firecracker", StartFirecracker, firecracker)},
      {"firecracker-io", peer(MeasurePeerIo, "firecracker", StartFirecracker, firecracker)}};
  for (const std::string& name : std::span(arguments).subspan(kFixedArguments)) {
    if (!scenarios.contains(name)) return Fail("there is no scenario ", name);
    std::fprintf(stderr, "Measuring: %s\n", name.c_str());
    TRY(scenarios.at(name)(rig, rounds).In(name));
  }
  return {};
}

}  // namespace
}  // namespace ramet::bench

int main(int argc, char** argv) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const ramet::Result<> result = ramet::bench::Measure({argv + 1, argv + argc});
  if (!result) std::fprintf(stderr, "ramet-bench: %s\n", result.error().message.c_str());
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
