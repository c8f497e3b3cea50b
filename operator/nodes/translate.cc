#include "operator/nodes/translate.h"

#include <algorithm>
#include <cctype>

namespace ramet::op {
namespace {

// Leaves room under gRPC's limit and the agent's, which are both 4 MiB.
constexpr size_t kMaxStartRequestBytes = size_t{3} << 20;
// The CRD's bound on the lists of status.identity.
constexpr int kMaxIdentitySteps = 32;

// A decimal size needn't be a whole number of blocks.
constexpr uint64_t kMemoryUnit = uint64_t{2} << 20, kDiskUnit = uint64_t{1} << 20;

// Zero if it is empty. The CRD lets in no other text that isn't a quantity.
uint64_t AmountOf(const std::string& quantity, uint64_t unit) {
  const Result<uint64_t> amount = kube::ParseQuantity(quantity);
  return amount ? (*amount + unit - 1) / unit * unit : 0;
}

Resources ResourcesOf(const husk::Shape& shape) {
  return {Cat(shape.cpus()), kube::FormatQuantity(shape.memory_bytes()),
          kube::FormatQuantity(shape.disk_bytes())};
}

husk::Shape MakeShape(const Spec& spec) {
  constexpr uint64_t kDefaultMemory = uint64_t{512} << 20, kDefaultDisk = uint64_t{4} << 30;
  const husk::Size size = SizeOf(spec);
  husk::Shape shape;
  shape.set_cpus(std::max(size.cpus(), 1U));
  shape.set_memory_bytes(size.memory_bytes() > 0 ? size.memory_bytes() : kDefaultMemory);
  shape.set_disk_bytes(size.disk_bytes() > 0 ? size.disk_bytes() : kDefaultDisk);
  for (const Volume& volume : spec.volumes) {
    husk::Shape::Volume& disk = *shape.add_volumes();
    disk.set_name(volume.name);
    disk.set_mount_path(volume.mount_path);
    disk.set_size_bytes(AmountOf(volume.size, kDiskUnit));
    disk.set_fresh(volume.fork_policy == "Fresh");
  }
  return shape;
}

husk::Egress::Rule MakeRule(const Network::Rule& given) {
  husk::Egress::Rule rule;
  if (given.host.empty()) {
    rule.set_cidr(given.cidr);
  } else {
    std::string& host = *rule.mutable_host();
    for (const unsigned char letter : given.host) host += static_cast<char>(std::tolower(letter));
    if (host.ends_with('.')) host.pop_back();
  }
  for (const int64_t port : given.ports) rule.add_ports(port);
  for (const auto& [name, prefix, secret] : given.headers) {
    husk::Egress::Header& header = *rule.add_headers();
    header.set_name(name);
    header.set_prefix(prefix);
    header.set_secret(secret.name);
    header.set_key(secret.key);
  }
  rule.set_plain_http(given.allow_plain_http);
  return rule;
}

husk::Egress MakeEgress(const Network& network) {
  husk::Egress egress;
  for (const Network::Rule& rule : network.egress) *egress.add_rules() = MakeRule(rule);
  for (const Network::Rule& rule : network.deny) *egress.add_deny() = MakeRule(rule);
  return egress;
}

Result<husk::RateLimits> MakeRateLimits(const RateLimits& given) {
  const auto rate = [](const std::string& text) -> Result<uint64_t> {
    return text.empty() ? Result<uint64_t>(0) : kube::ParseQuantity(text).In("rateLimits");
  };
  husk::RateLimits limits;
  limits.set_disk_bytes_per_second(TRY(rate(given.disk_bytes_per_second)));
  limits.set_disk_operations_per_second(given.disk_operations_per_second.value_or(0));
  limits.set_network_bytes_per_second(TRY(rate(given.network_bytes_per_second)));
  return limits;
}

// Empty if it has those of its snapshot. A checkpoint has the rules of its instant, which a sandbox
// that began with none must not get back by dropping its own.
std::optional<husk::Egress> OwnEgress(const Spec& spec, bool from_checkpoint) {
  if (spec.network) return MakeEgress(*spec.network);
  if (from_checkpoint && !spec.source.image.empty()) return husk::Egress();
  return std::nullopt;
}

void AddReadiness(const Readiness& readiness, agent::Setup& setup) {
  setup.set_ready_timeout_ms(readiness.timeout_seconds * 1000);
  if (readiness.exec) {
    const Argv& command = readiness.exec->command;
    setup.mutable_readiness()->mutable_exec()->mutable_args()->Add(command.begin(), command.end());
  } else if (readiness.tcp_socket) {
    setup.mutable_readiness()->set_tcp_port(readiness.tcp_socket->port);
  } else if (readiness.http_get) {
    agent::Probe::HttpGet& get = *setup.mutable_readiness()->mutable_http_get();
    get.set_port(readiness.http_get->port);
    get.set_path(readiness.http_get->path);
  }
}

Result<agent::Setup> MakeSetup(const Sandbox& sandbox, const Secrets& secrets) {
  const Spec& spec = sandbox.spec;
  const auto value_of = [&](const SecretKey& ref) { return secrets.at(ref.name).at(ref.key); };
  agent::Setup setup;
  setup.set_name(sandbox.name);
  setup.set_index(sandbox.index.value_or(0));
  if (spec.identity == "best-effort") setup.set_identity(agent::BEST_EFFORT);
  if (spec.identity == "preserve") setup.set_identity(agent::PRESERVE);
  for (const Variable& given : spec.env) {
    agent::Variable& variable = *setup.add_env();
    variable.set_name(given.name);
    variable.set_plain(!given.from);
    variable.set_value(given.from ? value_of(given.from->secret) : given.value);
    // Linux refuses every exec with a longer one.
    constexpr size_t kMaxVariableBytes = (size_t{128} << 10) - 2;
    if (variable.value().find('\0') != std::string::npos ||
        given.name.size() + variable.value().size() > kMaxVariableBytes) {
      return Fail("the value of ", given.name, " has a NUL byte or is over 128 KiB, which no ",
                  "variable can hold; use secretFiles");
    }
  }
  for (const SecretFile& given : spec.secret_files) {
    agent::SecretFile& file = *setup.add_secret_files();
    file.set_path(given.path);
    file.set_contents(value_of(given.secret));
  }
  for (const Argv& hook : spec.hooks) {
    setup.add_hooks()->mutable_args()->Add(hook.begin(), hook.end());
  }
  AddReadiness(spec.readiness.value_or(Readiness{}), setup);
  setup.set_signal_on_fork(spec.signal_on_fork);
  if (spec.restart_policy == "Never") setup.set_restart_policy(agent::NEVER);
  if (spec.restart_policy == "OnFailure") setup.set_restart_policy(agent::ON_FAILURE);
  if (spec.restart_policy == "Always") setup.set_restart_policy(agent::ALWAYS);
  return setup;
}

// Always in one unit, so that a column of them can be compared.
std::string Milliseconds(uint64_t micros) {
  return Cat(micros / 1000, ".", Cat(1000 + micros % 1000).substr(1), "ms");
}

std::string TimeAt(int64_t unix_ns) {
  return kube::FormatMicroTime(kube::Time(std::chrono::nanoseconds(unix_ns)));
}

Timings& TimingsOf(Status& status) {
  return status.timings ? *status.timings : status.timings.emplace();
}

void RecordIdentity(const agent::IdentityReport& report, Status& status) {
  Identity& identity = status.identity.emplace();
  for (int i = 0; i < std::min(report.applied_size(), kMaxIdentitySteps); ++i) {
    identity.applied.push_back(Printable(report.applied(i), 64));
  }
  for (int i = 0; i < std::min(report.failed_size(), kMaxIdentitySteps); ++i) {
    identity.failed.push_back({.step = Printable(report.failed(i).step(), 64),
                               .message = Printable(report.failed(i).message())});
  }
}

void RecordIncidents(const husk::Vm& vm, Status& status) {
  static const std::map<agent::Incident::Kind, Cause> kKinds = {
      {agent::Incident::OUT_OF_MEMORY,
       {"OutOfMemory", "The guest's kernel killed a process for memory; raise resources.memory."}},
      {agent::Incident::TOO_MANY_PROCESSES,
       {"TooManyProcesses",
        "The guest refused to start more processes or threads. Its limit grows with its memory."}},
      {agent::Incident::OUT_OF_DISK,
       {"OutOfDisk", "The guest filled a file system; raise resources.disk or the volume's size."}},
      {agent::Incident::CONSOLE_FLOODED,
       {"ConsoleFlooded", "The guest flooded its console, of which only the end is kept."}}};
  status.incidents.clear();
  for (const husk::Vm::Incident& incident : vm.incidents()) {
    const auto known = kKinds.find(incident.kind());
    if (known == kKinds.end()) continue;
    status.incidents.push_back(
        {known->second.reason, known->second.message, TimeAt(incident.at_unix_ns())});
  }
}

}  // namespace

husk::Ref RefOf(const kube::Object& object) {
  husk::Ref ref;
  ref.set_ns(object.ns);
  ref.set_id(object.uid);
  return ref;
}

husk::Size SizeOf(const Spec& spec) {
  const Resources resources = spec.resources.value_or(Resources{});
  husk::Size size;
  size.set_cpus(AmountOf(resources.cpu, 1));
  size.set_memory_bytes(AmountOf(resources.memory, kMemoryUnit));
  size.set_disk_bytes(AmountOf(resources.disk, kDiskUnit));
  return size;
}

Result<husk::StartRequest> MakeStartRequest(const Sandbox& sandbox, const Secrets& secrets) {
  const Spec& spec = sandbox.spec;
  husk::StartRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  *request.mutable_setup() = TRY(MakeSetup(sandbox, secrets));
  request.set_gives_secrets(!GuestSecrets(spec).empty());
  request.set_inherits_headers(spec.secret_inheritance == "inherit");
  if (spec.network) *request.mutable_egress() = MakeEgress(*spec.network);
  if (spec.rate_limits) *request.mutable_rate_limits() = TRY(MakeRateLimits(*spec.rate_limits));
  if (!spec.source.image.empty()) {
    husk::ImageSource& image = *request.mutable_image();
    image.set_reference(spec.source.image);
    image.mutable_command()->Add(spec.command.begin(), spec.command.end());
    *image.mutable_shape() = MakeShape(spec);
  }
  if (request.ByteSizeLong() > kMaxStartRequestBytes) {
    return Fail("env, secretFiles, command and hooks come to over 3 MiB together");
  }
  return request;
}

Result<husk::StartRequest> MakeFailoverRequest(const Sandbox& sandbox, const Branch& checkpoint) {
  const Spec& spec = sandbox.spec;
  husk::StartRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  request.mutable_setup()->set_name(sandbox.name);
  request.mutable_setup()->set_identity(agent::PRESERVE);
  request.mutable_setup()->set_signal_on_fork(spec.signal_on_fork);
  request.set_gives_secrets(HoldsSecrets(sandbox));
  // A checkpoint has those that it had itself.
  request.set_inherits_headers(true);
  if (auto egress = OwnEgress(spec, /*from_checkpoint=*/true)) *request.mutable_egress() = *egress;
  if (spec.rate_limits) *request.mutable_rate_limits() = TRY(MakeRateLimits(*spec.rate_limits));
  request.mutable_failover()->set_count(FailoversSoFar(sandbox.status) + 1);
  request.mutable_failover()->set_checkpoint_time(checkpoint.status.time);
  return request;
}

husk::SetEgressRequest MakeEgressRequest(const Sandbox& sandbox) {
  husk::SetEgressRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  if (auto egress = OwnEgress(sandbox.spec, sandbox.status.failover.has_value()))
    *request.mutable_egress() = *egress;
  return request;
}

husk::Revision RevisionFor(const husk::Egress& egress) {
  const auto is_recent = [](const husk::Egress::Rule& rule) {
    return rule.host() == "*" || !rule.headers().empty();
  };
  return !egress.deny().empty() || std::ranges::any_of(egress.rules(), is_recent)
             ? husk::NETWORK_POLICY
             : husk::FIRST_RELEASE;
}

std::string InstantOf(const husk::ForkPoint& fork_point) {
  return TimeAt(fork_point.taken_at_unix_ns());
}

std::string InstantOf(const husk::Branch& branch) { return TimeAt(branch.taken_at_unix_ns()); }

void RecordForkPoint(const husk::ForkPoint& fork_point, Status& status) {
  status.fork_snapshot_taken = true;
  status.holds_secrets |= fork_point.holds_secrets();
  status.fork_point = ForkPoint{.id = fork_point.ref().id(),
                                .time = InstantOf(fork_point),
                                .pause = Milliseconds(fork_point.pause_us()),
                                .copied_in_pause = !fork_point.background_copy(),
                                .holds_secrets = fork_point.holds_secrets()};
  TimingsOf(status).capture = Milliseconds(fork_point.capture_us());
}

void RecordVm(const husk::Vm& vm, Status& status) {
  status.keeps_disk = vm.keeps_disks();
  if (vm.state() == husk::Vm::STARTING) return;
  status.address = vm.address();
  status.holds_secrets |= vm.holds_secrets();
  if (vm.state() != husk::Vm::ENDED) status.branch = vm.branch();
  if (!vm.image_digest().empty()) status.image_digest = vm.image_digest();
  if (vm.has_identity()) RecordIdentity(vm.identity(), status);
  RecordIncidents(vm, status);
  status.exit_code.reset();
  if (vm.has_command_exit()) status.exit_code = vm.command_exit().code();
  status.restart_count.reset();
  if (vm.command_restarts() > 0) status.restart_count = vm.command_restarts();
  if (vm.shape().cpus() > 0) status.resources = ResourcesOf(vm.shape());
  if (const husk::Vm::Timings& micros = vm.timings(); micros.total_us() > 0) {
    Timings& timings = TimingsOf(status);
    if (vm.generation() == 0 || !vm.branch().empty())
      timings.make_template = Milliseconds(micros.template_us());
    timings.restore = Milliseconds(micros.restore_us());
    timings.identity = Milliseconds(micros.identity_us());
    timings.hooks = Milliseconds(micros.hooks_us());
    timings.readiness = Milliseconds(micros.readiness_us());
    timings.total = Milliseconds(micros.total_us());
  }
}

void RecordBranch(const husk::Branch& branch, BranchStatus& status) {
  if (!branch.source().empty()) {
    status.source_uid = branch.source();
    status.time = InstantOf(branch);
    status.pause = Milliseconds(branch.pause_us());
  }
  if (branch.state() != husk::Branch::READY) return;
  const husk::SnapshotMetadata& metadata = branch.heritage();
  const husk::Shape& shape = metadata.shape();
  status.digest = branch.manifest().digest();
  status.parent_branch = metadata.branch();
  status.resources = ResourcesOf(shape);
  status.size_bytes = branch.size_bytes();
  status.added_bytes = branch.added_bytes();
  status.holds_secrets = metadata.holds_secrets();
  status.image_digest = metadata.image_digest();
  status.guest_kernel = metadata.guest_kernel();
}

husk::ResumeRequest MakeResumeRequest(const Sandbox& sandbox, husk::Keys keys) {
  husk::ResumeRequest request;
  *request.mutable_ref() = RefOf(sandbox);
  if (HoldsSecrets(sandbox)) *request.mutable_keys() = std::move(keys);
  request.set_signal(sandbox.spec.signal_on_fork);
  return request;
}

}  // namespace ramet::op
