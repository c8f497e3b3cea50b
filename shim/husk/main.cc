// ramet-husk: runs and forks the VMs of one node.
#include <fcntl.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>

#include "lib/base/file.h"
#include "lib/base/host_port.h"
#include "lib/base/limits.h"
#include "lib/base/text.h"
#include "lib/kube/values.h"
#include "lib/log/log.h"
#include "shim/husk/disk/uploads.h"
#include "shim/husk/linux/linux_host.h"
#include "shim/husk/node/node.h"
#include "shim/husk/rpc/announce.h"
#include "shim/husk/rpc/exposer.h"
#include "shim/husk/rpc/service.h"
#include "shim/store/images/preloaded.h"
#include "shim/store/registry.h"

namespace ramet::husk {
namespace {

struct Flags {
  Options node;
  AnnounceOptions announce{.lease_namespace = "ramet-system"};
  std::string listen = "0.0.0.0:7443";
  std::string metrics_listen = "127.0.0.1:9464";
  std::string reserved_memory = "512Mi";
  // By default a kubelet evicts pods below 15%.
  std::string reserved_disk = "16%";
  std::string disk_headroom = "4%";
  std::string max_disk_rate = "0";
  std::string max_disk_operations = "0";
  std::string max_network_rate = "0";
  std::string dns_server;
  std::string proxy_ca;
  std::string reference;
};

CLI::Option* AddImageFlags(CLI::App& app, store::ImageOptions& images) {
  app.add_option("--insecure-registry", images.insecure_registries,
                 "HOST:PORT that speaks plain HTTP")
      ->allow_extra_args(false);
  app.add_option("--registry-mirror", images.mirrors, "REGISTRY=MIRROR, which is tried first")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        const Result<store::Mirror> mirror = store::Mirror::Parse(text);
        return mirror ? "" : mirror.error().message;
      });
  app.add_option("--registry-ca", images.registry_ca, "Registries' private authorities, as PEM")
      ->check(CLI::ExistingFile);
  store::ProviderOptions& providers = images.providers;
  CLI::Option* config =
      app.add_option("--image-credential-provider-config", providers.config, "As the kubelet's");
  config->needs(
      app.add_option("--image-credential-provider-bin-dir", providers.directory, "Likewise")
          ->needs(config));
  app.add_option("--node-root", providers.root, "The root directory that those two are in");
  return app.add_option("--preloaded-images", images.preloaded_directory, "Images converted ahead");
}

void AddCapacityFlags(CLI::App& app, Flags& flags) {
  Options& node = flags.node;
  app.add_option("--reserved-memory", flags.reserved_memory, "What guests must leave free");
  app.add_option("--overcommit", node.overcommit, "A guest is promised its size divided by this")
      ->check(CLI::Range(1.0, 1000.0));
  app.add_option("--reserved-disk", flags.reserved_disk, "What it leaves free: 10Gi, or 16%");
  app.add_option("--disk-headroom", flags.disk_headroom, "What only suspensions use, above that");
  app.add_option("--disk-overcommit", node.disk_overcommit, "As --overcommit, for a guest's disks")
      ->check(CLI::Range(1.0, 100'000.0));
  app.add_option("--max-disk-rate", flags.max_disk_rate, "A guest's bytes a second; 0 is any");
  app.add_option("--max-disk-operations", flags.max_disk_operations, "Its requests a second");
  app.add_option("--max-network-rate", flags.max_network_rate, "Its bytes a second, each way");
}

void AddServeFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default();
  app.add_option("--node-name", flags.announce.node_name, "This node's name")->required();
  app.add_option("--advertise", flags.announce.address, "Where operators reach it")->required();
  app.add_option("--tls-dir", flags.node.tls_directory, "Has ca.crt, tls.crt and tls.key")
      ->required();
  app.add_option("--listen", flags.listen, "The address of the gRPC service");
  app.add_option("--metrics-listen", flags.metrics_listen, "The address of /metrics");
  app.add_option("--kubeconfig", flags.announce.kubeconfig, "Default: the pod's service account");
  app.add_option("--lease-namespace", flags.announce.lease_namespace, "Where it announces itself");

  Options& node = flags.node;
  app.add_option("--state-dir", node.state_directory, "On a disk: images and guests' writes");
  app.add_option("--run-dir", node.run_directory, "On a tmpfs: sockets, logs and the journal");
  app.add_option("--cgroup", node.cgroup, "The parent of VMMs' cgroups, outside the husk's own");
  app.add_option("--vmm", node.vmm, "The ramet-vmm program, with ramet-proxy beside it");
  app.add_option("--first-vmm-uid", node.first_vmm_uid, "Each VMM has a user ID from here on")
      ->check(CLI::Range(3, 2'000'000'000));
  app.add_option("--kernel", node.kernel, "The guests' kernel, as an ELF file");
  app.add_option("--initramfs", node.initramfs,
                 "The guests' initramfs. Any modules.ext4 beside it is their /lib/modules");
  app.add_option("--kernel-args", node.kernel_args, "More for the guest kernel's command line");
  app.add_option("--dormant-vmms", node.dormant_vmms, "How many VMMs to keep ready")
      ->check(CLI::Range(0, 1000));
  AddCapacityFlags(app, flags);
  const std::map<std::string, uint32_t> levels = {
      {"host", 0}, {"x86-64-v2", 2}, {"x86-64-v3", 3}, {"x86-64-v4", 4}};
  app.add_option("--cpu-baseline", node.cpu_baseline, "The CPU features that new guests see")
      ->transform(CLI::CheckedTransformer(levels));
  app.add_flag("--unsafe-skip-load-gate", node.skip_load_gate,
               "For development: load snapshots of another VMM version or CPU");
  AddImageFlags(app, node.images);

  app.add_option("--guest-cidr", node.network.guest_cidr, "The range of guests' addresses");
  app.add_option("--cluster-cidr", node.network.cluster_cidrs, "Closed to guests unless listed");
  app.add_option("--blocked-cidr", node.network.blocked_cidrs, "Always closed to guests");
  app.add_option("--dns-server", flags.dns_server, "IP:PORT; default: resolv.conf's");
  app.add_option("--proxy-ca", flags.proxy_ca, "More authorities for servers that get credentials");
}

// A quantity, or a whole percentage of the disk.
Result<uint64_t> ParseDiskShare(std::string_view text, uint64_t disk_bytes) {
  if (!text.ends_with('%')) return kube::ParseQuantity(text);
  const std::optional<uint32_t> percent = ParseDecimal(text.substr(0, text.size() - 1));
  if (!percent || *percent > 100) return Fail(text, " is not a whole percentage up to 100");
  return disk_bytes / 100 * *percent;
}

Result<> ApplyCapacityFlags(Flags& flags) {
  Options& node = flags.node;
  node.reserved_memory_bytes =
      TRY(kube::ParseQuantity(flags.reserved_memory).In("--reserved-memory"));
  node.rate_limits.set_disk_bytes_per_second(
      TRY(kube::ParseQuantity(flags.max_disk_rate).In("--max-disk-rate")));
  node.rate_limits.set_disk_operations_per_second(
      TRY(kube::ParseQuantity(flags.max_disk_operations).In("--max-disk-operations")));
  node.rate_limits.set_network_bytes_per_second(
      TRY(kube::ParseQuantity(flags.max_network_rate).In("--max-network-rate")));

  TRY(MakeDirectories(node.state_directory));
  std::error_code error;
  const uint64_t total = std::filesystem::space(node.state_directory, error).capacity;
  if (error) return Fail("measure ", node.state_directory, ": ", error.message());
  node.reserved_disk_bytes = TRY(ParseDiskShare(flags.reserved_disk, total).In("--reserved-disk"));
  node.disk_headroom_bytes = TRY(ParseDiskShare(flags.disk_headroom, total).In("--disk-headroom"));
  if (std::max({node.reserved_disk_bytes, node.disk_headroom_bytes, node.store_floor_bytes()}) >=
      total) {
    return Fail("--reserved-disk and --disk-headroom leave nothing of the disk's ", total >> 20,
                " MiB");
  }
  return {};
}

// For as long as the process lives, since two husks would sweep away each other's VMMs.
Result<> LockDirectory(const std::string& directory) {
  TRY(MakeDirectories(directory));
  Fd fd = TRY(Open(directory, O_RDONLY | O_DIRECTORY));
  if (fchmod(fd.get(), 0700) < 0) return Errno("protect ", directory);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) < 0) return Fail("another husk is using ", directory);
  fd.Release();
  return {};
}

Result<Node*> CreateNode(const Options& options) {
  for (const std::string& file : {options.vmm, options.kernel, options.initramfs}) {
    TRY(Open(file, O_RDONLY));
  }
  TRY(LockDirectory(options.run_directory));
  TRY(LockDirectory(options.state_directory));
  (void)RemoveTree(options.images.scratch_directory);
  TRY(MakeDirectories(options.images.scratch_directory));
  return Node::Create(options, TRY(CreateLinuxHost(options)));
}

Result<> RunNode(Flags flags) {
  // VMMs inherit this, and hold a descriptor for each layer and connection.
  TRY(AllowAllDescriptors());
  std::ignore = std::signal(SIGPIPE, SIG_IGN);

  for (std::string* address : {&flags.listen, &flags.announce.address})
    *address = TRY(HostPort::Parse(*address)).Format();
  const HostPort metrics_address = TRY(HostPort::Parse(flags.metrics_listen));
  flags.node.node_name = flags.announce.node_name;
  flags.node.images.scratch_directory = flags.node.state_directory + "/scratch";
  flags.node.images.cache_directory = flags.node.state_directory + "/pulled";
  flags.node.images.first_uid = flags.node.first_vmm_uid + 8192;  // After those of the VMMs.
  flags.node.images.cgroup = flags.node.cgroup;
  NetworkOptions& network = flags.node.network;
  network.proxy_uid = flags.node.first_vmm_uid - 2;  // Before the keeper's.
  network.start_proxy =
      ProxyProgram({std::filesystem::path(flags.node.vmm).replace_filename("ramet-proxy"),
                    Cat(network.proxy_uid), flags.dns_server, flags.proxy_ca});
  flags.announce.cpus = std::thread::hardware_concurrency();
  flags.announce.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

  TRY(ApplyCapacityFlags(flags));
  flags.node.images.keep_free_bytes = flags.node.store_floor_bytes();
  Node& node = *TRY(CreateNode(flags.node));
  flags.announce.problem = [&node] { return node.deps().capacity.room().problem(); };
  flags.announce.warning = [&node] { return node.deps().host.hypervisor.AddressClash(); };
  flags.announce.on_renewed = std::bind_front(&Node::OnLeaseRenewed, &node);
  TRY(ExposeMetrics(metrics_address, [&node] { return node.deps().metrics.Render(node.Meter()); }));
  std::unique_ptr<Announcer> announcer;
  Uploads uploads(flags.node.uploads_directory(), flags.node.store_floor_bytes());
  return Serve(node, uploads, flags.listen, flags.node.tls_directory, [&]() -> Result<> {
    announcer = TRY(Announcer::Start(flags.announce));
    LogInfo("serving at ", flags.listen);
    return {};
  });
}

int Main(int argc, char** argv) {
  // An arena keeps the few MiB that saving a snapshot takes, and by default each core adds eight.
  mallopt(M_ARENA_MAX, 4);
  Flags flags;
  CLI::App app("Runs and forks the VMs of one node.", "ramet-husk");
  app.require_subcommand(1);
  CLI::App& serve = *app.add_subcommand("serve", "Serve the operator");
  AddServeFlags(serve, flags);
  CLI::App& preload = *app.add_subcommand("preload", "Convert an image ahead of need");
  AddImageFlags(preload, flags.node.images)->required();
  preload.add_option("image", flags.reference, "An OCI reference")->required();
  CLI11_PARSE(app, argc, argv);

  StartLog("husk");
  std::error_code ignored;
  std::filesystem::path beside = std::filesystem::read_symlink("/proc/self/exe", ignored);
  flags.node.images.unpacker = beside.replace_filename("ramet-unpack");
  flags.node.images.resolver = beside.replace_filename("ramet-resolve");
  const auto progress = store::Paced([](const std::string& text) { LogInfo(text); });
  const Result<> result =
      serve ? RunNode(flags) : store::PreloadImage(flags.node.images, flags.reference, progress);
  if (!result) LogWarning(result.error().message);
  // Guests' threads may still be running, so nothing is torn down.
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace
}  // namespace ramet::husk

int main(int argc, char** argv) { return ramet::husk::Main(argc, argv); }
