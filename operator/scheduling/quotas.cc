#include "operator/scheduling/quotas.h"

namespace ramet::op {
namespace {

constexpr uint64_t kUnlimited = UINT64_MAX;
constexpr size_t kMemory = 2;
constexpr std::array<const char*, 3> kUnits = {" sandboxes", " vCPUs", " of memory"};

std::array<uint64_t, 3> AmountOf(const husk::Shape& shape) {
  return {1, shape.cpus(), shape.memory_bytes()};
}

void Add(std::array<uint64_t, 3>& sum, const std::array<uint64_t, 3>& amount, uint64_t times = 1) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += times * amount[i];
}

}  // namespace

Result<uint64_t> Quotas::ParseLimit(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return kUnlimited;
  const std::string word = text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
  return word == "unlimited" ? kUnlimited : kube::ParseQuantity(word);
}

Result<std::optional<Quotas::Amount>> Quotas::LimitsOf(const std::string& ns) const {
  Amount limits;
  for (size_t i = 0; i < limits.size(); ++i) {
    const std::string own = cluster_.NamespaceAnnotation(ns, kAnnotations[i]);
    limits[i] = TRY(ParseLimit(own.empty() ? defaults_[i] : own)
                        .In("Namespace ", ns, " has a bad annotation ", kAnnotations[i]));
  }
  if (std::ranges::count(limits, kUnlimited) == std::ssize(limits)) return std::optional<Amount>();
  return std::optional(limits);
}

Quotas::Amount Quotas::Used(const std::string& ns, const std::string& except_uid) const {
  // By UID, since a VM that is moving is on two nodes.
  std::map<std::string, Amount> vms;
  for (const HuskClientPtr& node : nodes_.All()) {
    node->AnyVm([&](const husk::Vm& vm) {
      if (vm.ref().ns() == ns && (vm.state() != husk::Vm::ENDED || vm.keeps_disks())) {
        vms[vm.ref().id()] = AmountOf(vm.has_growing_to() ? vm.growing_to() : vm.shape());
      }
      return false;
    });
  }
  for (const auto& [uid, held] : reserved_) {
    if (held.first == ns) vms[uid] = held.second;
  }
  vms.erase(except_uid);
  Amount used{};
  for (const auto& [uid, amount] : vms) {
    // A lost node is still taken to have the VMs of Sandboxes that have since been deleted.
    const SandboxPtr sandbox = cluster_.SandboxWithUid(uid);
    if (sandbox && !sandbox->failed_with_disk()) Add(used, amount);
  }
  return used;
}

Result<> Quotas::CheckFits(const std::string& ns, const Amount& limits, const Amount& wanted,
                           const std::string& except_uid) const {
  const Amount used = Used(ns, except_uid);
  for (size_t i = 0; i < used.size(); ++i) {
    if (wanted[i] == 0 || used[i] + wanted[i] <= limits[i]) continue;
    return Fail("Namespace ", ns, " may have ",
                i == kMemory ? kube::FormatQuantity(limits[i]) : Cat(limits[i]), kUnits[i],
                ", and this would be more. Delete others, or have its annotation ", kAnnotations[i],
                " raised");
  }
  return {};
}

Result<> Quotas::Check(const std::string& ns, const husk::Shape& shape, uint64_t count) {
  const std::optional<Amount> limits = TRY(LimitsOf(ns));
  if (!limits) return {};
  Amount wanted{};
  Add(wanted, AmountOf(shape), count);
  const std::lock_guard lock(mutex_);
  return CheckFits(ns, *limits, wanted);
}

Result<Quotas::Reservation> Quotas::Admit(const kube::Object& sandbox, const husk::Shape& shape) {
  const std::optional<Amount> limits = TRY(LimitsOf(sandbox.ns));
  if (!limits) return Reservation();
  const Amount wanted = AmountOf(shape);
  const std::lock_guard lock(mutex_);
  TRY(CheckFits(sandbox.ns, *limits, wanted, sandbox.uid));
  reserved_[sandbox.uid] = {sandbox.ns, wanted};
  return Reservation(this, [this, uid = sandbox.uid](void*) {
    const std::lock_guard ending(mutex_);
    reserved_.erase(uid);
  });
}

Result<std::optional<uint64_t>> Quotas::MembersThatFit(const Pool& pool, const husk::Shape& shape) {
  const std::optional<Amount> limits = TRY(LimitsOf(pool.ns));
  if (!limits) return std::optional<uint64_t>();
  const std::lock_guard lock(mutex_);
  Amount used = Used(pool.ns);
  for (const HuskClientPtr& node : nodes_.All()) {
    for (const HuskClient::Inventory inventory = node->List();
         const auto& other : inventory.pools) {
      if (other->ref().ns() != pool.ns || other->ref().id() == pool.uid) continue;
      const husk::Branch branch = OrEmpty(node->FindBranch(other->branch()));
      Add(used, AmountOf(branch.heritage().shape()), other->wanted());
    }
  }
  const Amount each = AmountOf(shape);
  uint64_t count = kUnlimited;
  for (size_t i = 0; i < used.size(); ++i) {
    const uint64_t left = (*limits)[i] - std::min((*limits)[i], used[i]);
    count = std::min(count, left / std::max<uint64_t>(each[i], 1));
  }
  return std::optional(count);
}

}  // namespace ramet::op
