// The inside of a HuskClient: its watch, its cache, and the ways in which it makes calls.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "lib/base/fair_share.h"
#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "operator/nodes/reports.h"

namespace ramet::op {

inline constexpr Backoff kReconnectBackoff{.first = std::chrono::milliseconds(50),
                                           .longest = std::chrono::seconds(1)};
// At a time, for one namespace. Further ones are left for a later reconcile.
inline constexpr size_t kMaxCleanups = 128;
inline constexpr std::chrono::seconds kReconnectWait{2};
inline constexpr std::chrono::minutes kFailureRetention{1};

inline std::string FailureKey(const std::string& id, Operation operation,
                              std::string_view token = "") {
  return Cat(id, "/", static_cast<int>(operation), "/", token);
}

// Empty after a success.
template <typename Reply>
std::optional<FailedAttempt> FailureIn(const Result<Reply>& reply) {
  if (!reply) return FailedAttempt{reply.error()};
  if (reply->has_failure()) return FailedAttempt{reply->failure()};
  return std::nullopt;
}

// Shared with the threads that work in the background, which can outlive the client.
struct HuskClient::State : std::enable_shared_from_this<State> {
  template <typename Request, typename Reply>
  using Method = Result<Reply> (husk::HuskControl::*)(const Request&, const husk::CallOptions&);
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

}  // namespace ramet::op
