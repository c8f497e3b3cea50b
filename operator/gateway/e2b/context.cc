#include "operator/gateway/e2b/context.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/thread.h"
#include "lib/control/shape.h"
#include "operator/api/reason.h"

namespace ramet::op::e2b {
namespace {

using namespace std::chrono_literals;
using kube::At;
using kube::Json;

constexpr auto kMaxWait = 30min;
constexpr const char* kRequestAnnotation = "ramet.dev/e2b-request";

// The HTTP status for an object that isn't Ready.
int StatusFor(const CommonStatus& status) {
  const auto is = [&](Reason reason) { return HasReason(status, reason); };
  if (is(Reason::kQuotaExceeded) || is(Reason::kNoCapacity)) return 429;
  if (is(Reason::kStartFailed) || is(Reason::kInvalidRequest)) return 400;
  return is(Reason::kSourceNotFound) || is(Reason::kSourceTerminated) ? 404 : 500;
}

}  // namespace

Result<bool> IsReady(const CommonStatus& status, int64_t generation) {
  const Condition* ready = FindCondition(status, "Ready");
  if (ready == nullptr || status.observed_generation < generation) return false;
  if (HasReason(status, Reason::kSecretInheritanceDenied)) {
    return Error{
        Cat("the source holds secrets, which a copy would have too; to allow that, give the ",
            "sandbox the metadata ", kInheritanceKey, "=inherit"),
        403};
  }
  if (IsTrue(status, "Stalled") || StatusFor(status) == 429) {
    // Clients wait out a limit only if it is in these words.
    const char* limit =
        StatusFor(status) == 429 ? "the maximum number of concurrent sandboxes is reached: " : "";
    return Error{Cat(limit, ready->reason, ": ", ready->message), StatusFor(status)};
  }
  return ready->status == "True";
}

bool IsListed(const Sandbox& sandbox) {
  const bool is_builder = !sandbox.owner_uid.empty() && !sandbox.claims_to_be_child();
  return !sandbox.deleting && !sandbox.finished() && !sandbox.is_group() && !is_builder;
}

Json MetadataOf(const Sandbox& sandbox) {
  const Result<Json> given = kube::ParseJson(sandbox.Annotation(kMetadataAnnotation));
  return given && given->is_object() ? *given : Json::object();
}

std::string BranchNameOf(const std::string& snapshot) {
  const auto is_label = [](std::string_view label) {
    return !label.empty() && label.front() != '-' && label.back() != '-';
  };
  const bool allowed =
      snapshot.size() <= 63 && std::ranges::all_of(Split(snapshot, '.'), is_label) &&
      snapshot.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
  return allowed ? snapshot : "snapshot-" + Sha256(snapshot).substr(0, 20);
}

Result<Json> SizeIn(const Json& body) {
  Json size;
  for (const auto& [field, resource, unit] :
       {std::tuple{"cpuCount", "cpu", ""}, std::tuple{"memoryMB", "memory", "Mi"}}) {
    if (At(body, {field}).is_null()) continue;
    const int64_t value = kube::IntegerAt(body, {field});
    if (value < 1) return Error{Cat(field, " must be a positive whole number"), 400};
    size[resource] = Cat(value, unit);
  }
  return size;
}

std::string Context::Query(const char* name) const {
  return call.query.contains(name) ? call.query.at(name) : "";
}

void Context::Audit(const char* kind, const kube::Object& object) const {
  AuditFields details = call.caller;
  details["route"] = Cat(call.method, " ", call.path);
  op::Audit("request", kind, object, details);
}

Result<SandboxPtr> Context::FindSandbox() const {
  SandboxPtr sandbox = view.cluster.SandboxWithUid(id);
  if (!sandbox || sandbox->ns != call.ns || !IsListed(*sandbox)) {
    return Error{Cat("sandbox ", Printable(id, 64), " was not found"), 404};
  }
  if (call.method != "GET") Audit(Sandbox::kKind, *sandbox);
  return sandbox;
}

Result<std::chrono::seconds> Context::Timeout() const {
  constexpr int64_t kYear = 365 * 86400;
  const int64_t seconds =
      At(body, {"timeout"}).is_null() ? 300 : kube::IntegerAt(body, {"timeout"}, -1);
  if (seconds < 0 || seconds > kYear)
    return Error{"timeout must be whole seconds, up to a year", 400};
  return std::chrono::seconds(std::max<int64_t>(seconds, 1));
}

Result<> Context::RefuseFields(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (!At(body, {name}).empty()) return NotImplemented(name);
  }
  return {};
}

Result<std::string> Context::NewName() const {
  const std::string seed =
      call.idempotency_key.empty() ? TRY(RandomBytes(16)) : call.idempotency_key;
  return "e2b-" + Sha256(Cat(call.path, " ", seed)).substr(0, 16);
}

Result<Json> Context::Submit(const kube::Resource& resource, Json object) const {
  const std::string request =
      Sha256(Cat(call.path, " ", call.idempotency_key, " ", kube::Serialize(body)));
  const bool repeatable = !call.idempotency_key.empty();
  object["apiVersion"] = resource.api_version;
  object["metadata"]["labels"][kManagedLabel] = "true";
  if (repeatable) object["metadata"]["annotations"][kRequestAnnotation] = request;
  Result<Json> written = client.Create(resource, call.ns, object);
  if (written) Audit(kube::StringAt(object, {"kind"}).c_str(), kube::Object(*written));
  if (written || !repeatable || !kube::IsConflict(written.error())) return written;

  Json earlier = TRY(client.Get({resource, call.ns, kube::StringAt(object, {"metadata", "name"})}));
  if (At(earlier, {"metadata", "annotations", kRequestAnnotation}) == request) return earlier;
  return Error{"that name or Idempotency-Key has been used for another request", 409};
}

Result<> Context::Await(const std::function<Result<bool>()>& done) const {
  for (const Clock::time_point start = Clock::now(); !TRY(done());) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kMaxWait || !call.client_is_connected()) return Error{"gave up waiting", 504};
    // Polling in proportion to the time so far adds at most 2% to it, where doubling could add
    // 100%.
    Sleep(std::clamp<Clock::duration>(waited / 50, 1ms, 200ms));
  }
  return {};
}

bool Context::AwaitCache(const std::function<bool()>& done) const {
  const Deadline deadline = After(5s);
  (void)Await([&]() -> Result<bool> { return done() || Clock::now() > deadline; });
  return done();
}

Result<SandboxPtr> Context::AwaitReady(const kube::Object& version) const {
  SandboxPtr sandbox;
  TRY(Await([&]() -> Result<bool> {
    const bool was_seen = sandbox != nullptr;
    sandbox = view.cluster.SandboxWithUid(version.uid);
    if (sandbox ? sandbox->deleting || sandbox->status.phase == Phase::kTerminated : was_seen) {
      return Error{Cat("sandbox ", version.uid, " has ended"), 404};
    }
    return sandbox ? IsReady(sandbox->status, version.generation) : false;
  }));
  return sandbox;
}

Result<SandboxPtr> Context::Change(const Sandbox& sandbox, const Json& spec, bool restart) const {
  if (spec.empty()) return AwaitReady(sandbox);
  Json patch{{"metadata", {{"uid", sandbox.uid}}}, {"spec", spec}};
  if (restart) {
    patch["metadata"]["annotations"][kRestartAnnotation] = Cat("e2b-", sandbox.generation);
  }
  return AwaitReady(kube::Object(TRY(client.Patch({kSandboxes, sandbox.ns, sandbox.name}, patch))));
}

Result<SandboxPtr> Context::Restart(const Sandbox& sandbox) const {
  // Calls that overlap make the same request, and so one restart.
  const std::string last = sandbox.status.reboot.value_or(Reboot()).request;
  Json patch;
  patch["metadata"]["uid"] = sandbox.uid;
  patch["metadata"]["annotations"][kRestartAnnotation] = "e2b-" + Sha256(last).substr(0, 16);
  const kube::Object version(TRY(client.Patch({kSandboxes, sandbox.ns, sandbox.name}, patch)));
  TRY(Await([&]() -> Result<bool> {
    const Reboot reboot = TRY(AwaitReady(version))->status.reboot.value_or(Reboot());
    if (reboot.request == last) return false;
    if (reboot.failure) return Error{"booting the guest again: " + reboot.failure->message, 500};
    return true;
  }));
  return AwaitReady(version);
}

Result<> Context::CheckRestartable(const Sandbox& sandbox) const {
  const NodeView node = view.NodeWith(sandbox.uid);
  const auto vm = node ? node->FindVm(sandbox.uid) : nullptr;
  if (!vm || husk::IsWholeMachine(vm->vm.shape())) return {};
  return NotImplemented("keeping only the disk of a guest that release 0.1.0 booted");
}

void Context::DeleteAfterFailure(const kube::Resource& resource, const Json& written) const {
  if (!call.idempotency_key.empty() && !call.client_is_connected()) return;
  const kube::Object object(written);
  const Result<> removed = client.Remove({resource, object.ns, object.name}, {.uid = object.uid});
  if (!removed) LogError(removed.error());
}

}  // namespace ramet::op::e2b
