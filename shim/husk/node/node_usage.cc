// How much memory each of a node's sandboxes uses.

#include "shim/husk/node/node.h"

namespace ramet::husk {
namespace {

constexpr auto kUsageLifetime = std::chrono::seconds(2);

}  // namespace

MemoryUsage Node::Meter() {
  std::vector<std::shared_ptr<Guest>> guests = ListGuests();
  std::ranges::copy(pools_.Members(), std::back_inserter(guests));

  std::vector<Holder> holders;
  for (const std::shared_ptr<Guest>& guest : guests) {
    const Result<vmm::Usage> usage = guest->Inspect();
    if (!usage) continue;
    const VmRecord record = guest->record();
    Holder holder{
        record.vm().ref().ns(), record.name(), usage->private_bytes(), {}, usage->disk_bytes()};
    for (const auto& layer : usage->layers())
      holder.layers.push_back({layer.inode(), layer.bytes()});
    holders.push_back(std::move(holder));
  }
  for (const auto& list : {fork_points_.List(), branches_.ListLoaded()}) {
    for (const SnapshotRef& each : list) holders.push_back({.layers = each->MemoryLayers()});
  }
  for (const auto& [ns, snapshot] : templates_.List()) {
    holders.push_back({.layers = snapshot->MemoryLayers()});
  }
  MemoryUsage metered = husk::Meter(holders);
  metered.dormant_vmms = deps_.dormant.size();
  const NodeCapacity room = deps_.capacity.room();
  metered.room_bytes = room.bytes();
  metered.disk_room_bytes = room.disk_bytes();
  metered.stalled_sandboxes = std::ranges::count_if(
      guests, [](const auto& guest) { return guest->record().vm().has_stall(); });
  metered.usable = room.problem().empty();
  metered.proxy = deps_.host.hypervisor.ProxyUsage();
  return metered;
}

Result<Footprint> Node::Measure(const Ref& ref) {
  const std::shared_ptr<Guest> guest = Find(ref);
  if (!guest || !guest->Alive()) return Fail("the sandbox is not running");
  const auto is_its = [&, name = guest->record().name()](const MemoryUsage::Sandbox& line) {
    return line.ns == ref.ns() && line.name == name;
  };
  // What one shares depends on all the others, which are likely to be asked for next.
  const std::scoped_lock lock(measuring_);
  if (Clock::now() > last_usage_expiry_ || std::ranges::none_of(last_usage_.sandboxes, is_its)) {
    last_usage_ = Meter();
    last_usage_expiry_ = After(kUsageLifetime);
  }
  const auto line = std::ranges::find_if(last_usage_.sandboxes, is_its);
  if (line == last_usage_.sandboxes.end()) return Fail("its VMM did not answer");
  Footprint footprint;
  footprint.set_unique_bytes(line->unique_bytes);
  footprint.set_shared_bytes(line->shared_bytes);
  footprint.set_share_bytes(line->share_bytes);
  footprint.set_disk_bytes(line->disk_bytes);
  return footprint;
}

}  // namespace ramet::husk
