#include "operator/nodes/husk_client.h"

#include "operator/nodes/husk_state.h"

namespace ramet::op {

HuskClient::HuskClient(const std::string& name, const std::string& address, const Dialer& dialer,
                       Hooks hooks)
    : state_(std::make_shared<State>()) {
  state_->name = name;
  state_->address = address;
  state_->hooks = std::move(hooks);
  if (address.empty()) return;
  state_->connection = dialer(name, address);
  Detach([state = state_] { state->Watch(); });
}

HuskClient::~HuskClient() { state_->stop.request_stop(); }

const std::string& HuskClient::name() const { return state_->name; }

const std::string& HuskClient::address() const { return state_->address; }

void HuskClient::Reconnect() { state_->EndWatch(state_->CurrentWatch()); }

HuskData& HuskClient::data() const { return *state_->connection.data; }

bool HuskClient::connected() const {
  const std::lock_guard lock(state_->mutex);
  return state_->connected;
}

std::string HuskClient::session() const {
  const std::lock_guard lock(state_->mutex);
  return state_->session;
}

Deadline HuskClient::lost_at() const {
  const std::lock_guard lock(state_->mutex);
  return state_->lost_at;
}

void HuskClient::WaitUntilConnected(Deadline deadline) const {
  std::unique_lock lock(state_->mutex);
  state_->changed.WaitUntil(lock, deadline, [&] { return state_->connected; });
}

HuskClient::Cached<ObservedVm> HuskClient::FindVm(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  return Lookup(state_->vms, id);
}

HuskClient::Cached<husk::ForkPoint> HuskClient::FindForkPoint(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  return Lookup(state_->fork_points, id);
}

HuskClient::Cached<husk::Branch> HuskClient::FindBranch(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  return Lookup(state_->branches, id);
}

HuskClient::Cached<husk::Pool> HuskClient::FindPool(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  return Lookup(state_->pools, id);
}

HuskClient::Cached<FailedAttempt> HuskClient::LastFailure(const std::string& id,
                                                          Operation operation,
                                                          std::string_view token) const {
  const std::lock_guard lock(state_->mutex);
  return Lookup(state_->failures, FailureKey(id, operation, token));
}

husk::NodeCapacity HuskClient::capacity() const {
  const std::lock_guard lock(state_->mutex);
  if (state_->capacity) return *state_->capacity;
  // A husk of a release that reports no capacity takes whatever it is given.
  husk::NodeCapacity unlimited;
  unlimited.set_bytes(int64_t{1} << 40);
  unlimited.set_overcommit(1);
  return unlimited;
}

bool HuskClient::HasTemplates(const std::string& ns) const {
  const std::lock_guard lock(state_->mutex);
  return std::ranges::count(state_->template_namespaces, ns) > 0;
}

bool HuskClient::AnyVm(const std::function<bool(const husk::Vm&)>& test) const {
  const std::lock_guard lock(state_->mutex);
  return std::ranges::any_of(state_->vms,
                             [&](const auto& entry) { return test(entry.second->vm); });
}

HuskClient::Inventory HuskClient::List() const {
  const std::lock_guard lock(state_->mutex);
  return {Values(state_->vms), Values(state_->fork_points), Values(state_->branches),
          Values(state_->pools), state_->template_namespaces};
}

bool HuskClient::Busy(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  return state_->busy.contains(id) || state_->busy_for_others.contains(id);
}

bool HuskClient::CleaningUp(const std::string& id) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = state_->busy.find(id);
  return found != state_->busy.end() && found->second == State::Work::kCleanup;
}

size_t HuskClient::busy_count() const {
  const std::lock_guard lock(state_->mutex);
  return state_->busy.size();
}

}  // namespace ramet::op
