#include "cli/command/await.h"

#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>

#include "cli/client/sandbox.h"
#include "cli/command/output.h"
#include "lib/kube/cache.h"

namespace ramet::cli {
namespace {

using kube::IntegerAt;
using kube::Json;

// Work that is quicker than this shows no progress.
constexpr auto kQuietTime = std::chrono::seconds(1);

bool Holds(const Json& object, std::string_view condition) {
  return kube::StringAt(ConditionOf(object, condition), {"status"}) == "True";
}

std::string Progress(const Json& object) {
  const int64_t replicas = IntegerAt(object, {"spec", "replicas"});
  if (replicas == 0) return DescribeState(object);
  return Cat(IntegerAt(object, {"status", "readyReplicas"}), '/', replicas, " ready; ",
             DescribeState(object));
}

}  // namespace

bool IsReady(const Json& object) { return Holds(object, "Ready") && !HasEnded(object); }

bool IsSettled(const Json& object) {
  return IntegerAt(object, {"status", "observedGeneration"}) ==
             IntegerAt(object, {"metadata", "generation"}) &&
         (Holds(object, "Ready") || Holds(object, "Stalled"));
}

Result<Json> Await(const Cluster& cluster, const kube::Resource& resource, Json object,
                   Deadline deadline, const std::function<bool(const Json&)>& done, bool silent) {
  const kube::Object first(object);
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<Error> watch_error;
  const auto wake = [&](const std::optional<Error>& error) {
    const std::lock_guard lock(mutex);
    watch_error = error;
    changed.notify_one();
  };
  kube::Cache<kube::Unstructured> cache(
      cluster.client, {resource, cluster.ns, "", "metadata.name=" + first.name},
      {.on_change = [&](const auto&, const auto&) { wake({}); }, .on_error = wake});
  cache.Remember(object);
  cache.Start();

  const Deadline quiet_until = silent ? kNoDeadline : After(kQuietTime);
  std::string shown;
  for (std::unique_lock lock(mutex);;) {
    const auto current = cache.Get(first.key());
    if (!current || current->uid != first.uid || current->deleting) {
      return Fail(first.name, " was deleted before it was Ready");
    }
    object = current->Parse();
    if (done(object)) return object;
    const std::string state = watch_error ? watch_error->message : Progress(object);
    if (Clock::now() >= deadline || (watch_error && kube::IsForbidden(*watch_error))) {
      return Fail("gave up waiting for ", first.name, ": ", state,
                  "\nThe work goes on; `kubectl get ", resource.plural, " ", first.name, " -n ",
                  cluster.ns, "` shows how far it is.");
    }
    const bool quiet = Clock::now() < quiet_until;
    if (!quiet && std::exchange(shown, state) != state) PrintToStderr(Cat(first.name, ": ", state));
    changed.wait_until(lock, quiet ? std::min(quiet_until, deadline) : deadline);
  }
}

}  // namespace ramet::cli
