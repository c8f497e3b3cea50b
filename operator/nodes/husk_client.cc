#include "operator/nodes/husk_client.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "lib/base/fair_share.h"
#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "lib/control/shape.h"
#include "operator/nodes/reports.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;
using husk::HuskControl;

constexpr Backoff kReconnectBackoff{.first = 50ms, .longest = 1s};
// At a time, for one namespace. Further ones are left for a later reconcile.
constexpr size_t kMaxCleanups = 128;
constexpr auto kReconnectWait = 2s;
constexpr auto kFailureRetention = 1min;

std::string FailureKey(const std::string& id, Operation operation, std::string_view token = "") {
  return Cat(id, "/", static_cast<int>(operation), "/", token);
}

// Empty after a success.
template <typename Reply>
std::optional<FailedAttempt> FailureIn(const Result<Reply>& reply) {
  if (!reply) return FailedAttempt{reply.error()};
  if (reply->has_failure()) return FailedAttempt{reply->failure()};
  return std::nullopt;
}

}  // namespace

// Shared with the threads that work in the background, which can outlive the client.
struct HuskClient::State : std::enable_shared_from_this<State> {
  template <typename Request, typename Reply>
  using Method = Result<Reply> (HuskControl::*)(const Request&, const husk::CallOptions&);
  // Whether the cache shows the effect of a call. It is called with `mutex` held.
  using Shown = std::function<bool()>;
  enum class Work { kOperation, kCleanup };

  std::string name;
  std::string address;
  Hooks hooks;
  HuskConnection connection;
  std::stop_source stop;

  // Guards all that follows.
  std::mutex mutex;
  CondVar changed;
  bool connected = false;
  // Of the present watch.
  std::stop_source watch;
  std::string session;
  std::set<std::string> busy_for_others;
  Deadline lost_at = After(kNodeGrace);
  Reports<ObservedVm> vms;
  Reports<husk::ForkPoint> fork_points;
  Reports<husk::Branch> branches;
  Reports<husk::Pool> pools;
  std::vector<std::string> template_namespaces;
  std::optional<husk::NodeCapacity> capacity;
  // By FailureKey.
  Reports<FailedAttempt> failures;
  std::map<std::string, Work> busy;
  Shares cleanups{kMaxCleanups};

  template <typename Request, typename Reply>
  Result<Reply> Call(Method<Request, Reply> method, const Request& request,
                     Clock::duration timeout) {
    std::unique_lock lock(mutex);
    if (!connected) return Fail("node ", name, " doesn't answer");
    const husk::CallOptions options{After(timeout), session};
    const std::stop_source its_watch = watch;
    lock.unlock();
    Result<Reply> reply = (*connection.control.*method)(request, options);
    if (reply || husk::IsAnswer(reply.error())) return reply;
    EndWatch(its_watch);
    // If only the call broke, whatever is decided next had better see what became of it.
    lock.lock();
    changed.WaitUntil(lock, After(kReconnectWait), [&] { return connected; });
    return reply;
  }

  // The next watch follows by itself. It does nothing to a later one than `which`.
  void EndWatch(std::stop_source which) {
    if (const std::lock_guard lock(mutex); which == watch) {
      if (std::exchange(connected, false)) lost_at = After(kNodeGrace);
      watch = {};
    }
    which.request_stop();
    changed.NotifyAll();
  }

  // Gives the watch time to deliver what a call has just done. One that doesn't is replaced.
  bool AwaitCache(const Shown& shown) {
    std::unique_lock lock(mutex);
    const std::stop_source its_watch = watch;
    const auto over = [&] { return shown() || !connected || watch != its_watch; };
    if (changed.WaitUntil(lock, After(kShortCallTimeout), over)) return shown();
    lock.unlock();
    EndWatch(its_watch);
    return false;
  }

  // For a call that is about to be made, after which the husk reports the VM anew.
  Shown VmReportedAgain(const std::string& id) {
    const std::lock_guard lock(mutex);
    return [this, id, before = Lookup(vms, id)] {
      const Cached<ObservedVm> now = Lookup(vms, id);
      return !now || now != before;
    };
  }

  template <typename Request>
  Result<> ChangeVm(Method<Request, husk::Empty> method, const Request& request) {
    const Shown shown = VmReportedAgain(request.ref().id());
    TRY(Call(method, request, kShortCallTimeout));
    AwaitCache(shown);
    return {};
  }

  // Does nothing if its id is busy. `work` returns whether to call `on_change`.
  void InBackground(const husk::Ref& ref, Work kind, std::function<bool()> work) {
    const bool is_cleanup = kind == Work::kCleanup;
    {
      const std::lock_guard lock(mutex);
      if ((is_cleanup && !cleanups.Allows(ref.ns())) || busy_for_others.contains(ref.id()) ||
          !busy.emplace(ref.id(), kind).second)
        return;
      if (is_cleanup) cleanups.Take(ref.ns());
    }
    Detach([self = shared_from_this(), ref, is_cleanup, work = std::move(work)] {
      const bool notify = work();
      {
        const std::lock_guard lock(self->mutex);
        self->busy.erase(ref.id());
        if (is_cleanup) self->cleanups.Return(ref.ns());
      }
      if (notify) self->hooks.on_change(ref.id());
    });
  }

  template <typename Request, typename Reply>
  void StartOperation(const husk::Ref& ref, const std::string& key, Method<Request, Reply> method,
                      Request request, Shown shown) {
    InBackground(ref, Work::kOperation,
                 [this, key, method, request = std::move(request), shown = std::move(shown)] {
                   std::optional<FailedAttempt> failed =
                       FailureIn(Call(method, request, kLongCallTimeout));
                   if (!failed) AwaitCache(shown);
                   RecordAttempt(key, std::move(failed));
                   return true;
                 });
  }

  void RecordAttempt(const std::string& key, std::optional<FailedAttempt> failed) {
    const std::lock_guard lock(mutex);
    if (const auto last = Lookup(failures, key); last && failed) failed->count += last->count;
    std::erase_if(failures, [&](const auto& entry) {
      return entry.first == key || entry.second->at + kFailureRetention < Clock::now();
    });
    if (failed) failures[key] = std::make_shared<FailedAttempt>(*std::move(failed));
  }

  // `action` is for the log, such as "delete VM".
  template <typename Request>
  void StartCleanup(const husk::Ref& ref, const char* action, Method<Request, husk::Empty> method,
                    const Request& request, Shown shown) {
    InBackground(ref, Work::kCleanup, [=, this, shown = std::move(shown)] {
      const Result<husk::Empty> done = Call(method, request, kLongCallTimeout);
      if (!done) LogWarning(action, " ", ref.id(), ": ", done.error().message);
      return done && AwaitCache(shown);
    });
  }

  void Apply(const husk::NodeUpdate& update, const std::stop_source& from) {
    std::vector<std::string> ids;
    const std::vector<std::string> namespaces(update.template_namespaces().begin(),
                                              update.template_namespaces().end());
    std::unique_lock lock(mutex);
    if (from != watch) return;
    if (update.complete()) {
      session = update.session();
      vms.clear();
      fork_points.clear();
      branches.clear();
      pools.clear();
      connected = true;
    }
    Merge(vms, update.deleted_vms(), update.vms(), ids);
    Merge(fork_points, update.forgotten_fork_points(), update.fork_points(), ids);
    Merge(branches, update.deleted_branches(), update.branches(), ids);
    Merge(pools, update.deleted_pools(), update.pools(), ids);
    const std::set<std::string> still_busy(update.busy().begin(), update.busy().end());
    std::ranges::set_difference(busy_for_others, still_busy, std::back_inserter(ids));
    busy_for_others = still_busy;
    capacity = update.has_room() ? std::optional(update.room()) : std::nullopt;
    const bool new_templates = std::exchange(template_namespaces, namespaces) != namespaces;
    lock.unlock();

    changed.NotifyAll();
    for (const std::string& id : ids) hooks.on_change(id);
    if (new_templates) hooks.on_templates();
    if (!update.complete()) return;
    LogInfo("node ", name, ": connected");
    hooks.on_connection();
  }

  // Keeps the cache up to date until the client is destroyed.
  void Watch() {
    const std::stop_token token = stop.get_token();
    for (int attempts = 0; !token.stop_requested();
         Sleep(kReconnectBackoff.Delay(++attempts), token)) {
      std::stop_source this_watch = CurrentWatch();
      const std::stop_callback on_destruction(token, [&] { this_watch.request_stop(); });
      husk::WatchRequest request;
      request.set_node(name);
      request.set_term(hooks.term ? hooks.term() : 0);
      bool was_connected = false;
      const auto take = [&](const husk::NodeUpdate& update) {
        was_connected = true;
        Apply(update, this_watch);
      };
      const Error ended = connection.control->Watch(request, take, this_watch.get_token());
      if (was_connected) attempts = 0;
      if (attempts == 0 && !this_watch.stop_requested()) LogError(ended);
      EndWatch(this_watch);
      if (was_connected) hooks.on_connection();
    }
  }

  std::stop_source CurrentWatch() {
    const std::lock_guard lock(mutex);
    return watch;
  }
};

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

Result<> HuskClient::Start(const husk::StartRequest& request) {
  TRY(state_->Call(&HuskControl::Start, request, kShortCallTimeout));
  if (state_->AwaitCache([&] { return state_->vms.contains(request.ref().id()); })) return {};
  return Fail("node ", name(), " doesn't list the VM that it has accepted");
}

Result<> HuskClient::SetFence(const husk::SetFenceRequest& request) {
  return state_->ChangeVm(&HuskControl::SetFence, request);
}

Result<> HuskClient::SetPorts(const husk::SetPortsRequest& request) {
  return state_->ChangeVm(&HuskControl::SetPorts, request);
}

Result<> HuskClient::KeepPool(const husk::KeepPoolRequest& request) {
  TRY(state_->Call(&HuskControl::KeepPool, request, kShortCallTimeout));
  state_->AwaitCache([&] {
    const auto pool = Lookup(state_->pools, request.ref().id());
    return pool ? pool->wanted() == request.members() && pool->branch() == request.branch().id()
                : request.members() == 0;
  });
  return {};
}

Result<> HuskClient::SetEgress(const husk::SetEgressRequest& request) {
  TRY(state_->Call(&HuskControl::SetEgress, request, kShortCallTimeout));
  return {};
}

Result<> HuskClient::DropTemplates(const std::string& ns) {
  husk::DropTemplatesRequest request;
  request.set_ns(ns);
  TRY(state_->Call(&HuskControl::DropTemplates, request, kShortCallTimeout));
  return {};
}

Result<> HuskClient::Retire() {
  TRY(state_->Call(&HuskControl::Retire, husk::Empty(), kLongCallTimeout));
  return {};
}

void HuskClient::Capture(husk::CaptureRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kCapture), &HuskControl::Capture,
                         std::move(request),
                         [state = state_.get(), id] { return state->fork_points.contains(id); });
}

void HuskClient::Suspend(husk::SuspendRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kSuspend), &HuskControl::Suspend,
                         std::move(request), state_->VmReportedAgain(id));
}

void HuskClient::Resume(husk::ResumeRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kResume), &HuskControl::Resume,
                         std::move(request), state_->VmReportedAgain(id));
}

void HuskClient::Rollback(husk::RollbackRequest request) {
  const husk::Ref ref = request.start().ref();
  const std::string& id = ref.id();
  const std::string key = FailureKey(id, Operation::kRollback, request.token());
  // Not just any later report: until the token shows, the rollback could still be refused.
  const auto shown = [state = state_.get(), id, token = request.token()] {
    const auto now = Lookup(state->vms, id);
    return !now || now->vm.state() == husk::Vm::ENDED || now->vm.rollback_token() == token;
  };
  state_->StartOperation(ref, key, &HuskControl::Rollback, std::move(request), shown);
}

void HuskClient::Resize(husk::ResizeRequest request, std::shared_ptr<void> held) {
  const husk::Ref ref = request.ref();
  const auto shown = [state = state_.get(), id = ref.id(), size = request.size(),
                      held = std::move(held)] {
    const auto now = Lookup(state->vms, id);
    return !now || now->vm.state() != husk::Vm::RUNNING || !IsToGrow(now->vm, size);
  };
  state_->StartOperation(ref, FailureKey(ref.id(), Operation::kResize), &HuskControl::Resize,
                         std::move(request), shown);
}

void HuskClient::Restart(husk::RestartRequest request, std::shared_ptr<void> held) {
  const husk::Ref ref = request.start().ref();
  const auto shown = [state = state_.get(), id = ref.id(), before = FindVm(ref.id()),
                      held = std::move(held)] {
    const auto now = Lookup(state->vms, id);
    return !now || !before || now->vm.reboots().count() != before->vm.reboots().count();
  };
  state_->StartOperation(ref, FailureKey(ref.id(), Operation::kRestart), &HuskControl::Restart,
                         std::move(request), shown);
}

void HuskClient::FetchVm(husk::FetchVmRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  state_->StartOperation(ref, FailureKey(id, Operation::kFetchVm), &HuskControl::FetchVm,
                         std::move(request),
                         [state = state_.get(), id] { return state->vms.contains(id); });
}

void HuskClient::MakeBranch(husk::MakeBranchRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  const auto shown = [state = state_.get(), id, upload = request.has_upload(),
                      before = FindBranch(id)] {
    const auto branch = Lookup(state->branches, id);
    if (branch && branch == before && branch->has_failure()) return false;
    return branch && (upload || branch->state() != husk::Branch::WRITING);
  };
  state_->StartOperation(ref, FailureKey(id, Operation::kMakeBranch), &HuskControl::MakeBranch,
                         std::move(request), shown);
}

void HuskClient::PublishBranch(husk::PublishRequest request) {
  const husk::Ref ref = request.ref();
  const std::string& id = ref.id();
  const auto shown = [state = state_.get(), id, reference = request.artifact().reference()] {
    const auto branch = Lookup(state->branches, id);
    return !branch || branch->published() == reference;
  };
  state_->StartOperation(ref, FailureKey(id, Operation::kPublishBranch),
                         &HuskControl::PublishBranch, std::move(request), shown);
}

void HuskClient::DeleteVm(const husk::Ref& ref) {
  state_->StartCleanup(ref, "delete VM", &HuskControl::Delete, ref,
                       [state = state_.get(), id = ref.id()] { return !state->vms.contains(id); });
}

void HuskClient::ReleaseForkPoint(const husk::Ref& ref, bool forget) {
  husk::ReleaseRequest request;
  *request.mutable_ref() = ref;
  request.set_forget(forget);
  const auto shown = [state = state_.get(), id = ref.id(), forget] {
    const auto fork_point = Lookup(state->fork_points, id);
    return !fork_point || (!forget && fork_point->has_failure());
  };
  state_->StartCleanup(ref, "release fork point", &HuskControl::Release, request, shown);
}

void HuskClient::DeleteBranch(const husk::Ref& ref) {
  state_->StartCleanup(
      ref, "delete Branch", &HuskControl::DeleteBranch, ref,
      [state = state_.get(), id = ref.id()] { return !state->branches.contains(id); });
}

}  // namespace ramet::op
