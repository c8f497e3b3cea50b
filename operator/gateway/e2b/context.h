// What the calls of E2B's control plane share.
#pragma once

#include "operator/gateway/e2b/api.h"

namespace ramet::op::e2b {

// E2B's metadata, as a JSON object.
inline constexpr const char* kMetadataAnnotation = "ramet.dev/metadata";
// The key in that which stands for spec.secretInheritance.
inline constexpr const char* kInheritanceKey = "ramet.dev/secret-inheritance";

// If "false", a guest that has paused at its timeout boots again at the next `connect`.
inline constexpr const char* kAutoPauseMemoryAnnotation = "ramet.dev/auto-pause-memory";

// The name that a snapshot was given.
inline constexpr const char* kSnapshotNameAnnotation = "ramet.dev/snapshot-name";
// The clients choose what they ask of a sandbox by this.
inline constexpr const char* kEnvdVersion = "0.6.4";

struct Context {
  const kube::Client& client;
  const ClusterView& view;
  const std::string& domain;
  const Call& call;
  // From the path: the object, and anything within it.
  const std::string& id;
  const std::string& item;
  const kube::Json& body;

  std::string Query(const char* name) const;
  void Audit(const char* kind, const kube::Object& object) const;
  // The one with that id, if it is in the namespace and has a VM or is getting one.
  Result<SandboxPtr> FindSandbox() const;
  // The body's timeout.
  Result<std::chrono::seconds> Timeout() const;
  // Fails if the body sets any of these.
  Result<> RefuseFields(std::initializer_list<const char*> names) const;

  // The same for each repeat of a request that has an Idempotency-Key, and otherwise new.
  Result<std::string> NewName() const;
  // Creates it, unless an earlier try of this request has.
  Result<kube::Json> Submit(const kube::Resource& resource, kube::Json object) const;
  // Until `done` holds, for as long as the client waits.
  Result<> Await(const std::function<Result<bool>()>& done) const;
  // For what another replica may have written a moment ago. Returns whether `done` holds.
  bool AwaitCache(const std::function<bool()>& done) const;
  // Until the caches show it Ready as of the version that a write returned.
  Result<SandboxPtr> AwaitReady(const kube::Object& version) const;
  // Patches its spec, and returns once the change is in force. With `restart`, the guest boots
  // again when it next runs.
  Result<SandboxPtr> Change(const Sandbox& sandbox, const kube::Json& spec,
                            bool restart = false) const;
  // Boots the guest again from its disk, and returns once it is Ready.
  Result<SandboxPtr> Restart(const Sandbox& sandbox) const;
  // Fails if the guest is too old for that.
  Result<> CheckRestartable(const Sandbox& sandbox) const;
  // Deletes what a failed request made, unless a repeat of it can still find that.
  void DeleteAfterFailure(const kube::Resource& resource, const kube::Json& written) const;
};

inline Error NotImplemented(std::string_view what) {
  return {Cat(what, " is unimplemented in Ramet"), 501};
}
// Whether the status is Ready. Fails if it won't be, or only after a wait for room.
Result<bool> IsReady(const CommonStatus& status, int64_t generation);
// Whether E2B's clients see it: a single VM that hasn't ended, and isn't a builder.
bool IsListed(const Sandbox& sandbox);
kube::Json MetadataOf(const Sandbox& sandbox);

// The snapshot's name if Kubernetes allows that, and otherwise a hash of it.
std::string BranchNameOf(const std::string& snapshot);
// The body's cpuCount and memoryMB, as a spec's resources. Null if it has neither.
Result<kube::Json> SizeIn(const kube::Json& body);

// In views.cc.
// The sandbox as a create call describes it, with its tokens, which this waits for.
Result<kube::Json> Credentials(const Context& context, const Sandbox& sandbox);
Result<Reply> Describe(const Context& context);
Result<Reply> Metrics(const Context& context);
Result<Reply> List(const Context& context);
Result<Reply> ListSnapshots(const Context& context);
kube::Json SnapshotView(const Branch& branch);

// In create.cc.
Result<Reply> Create(const Context& context);
Result<Reply> Fork(const Context& context);
Result<Reply> MakeSnapshot(const Context& context);
// Returns once it is Ready. `name` may be empty.
Result<BranchPtr> SaveSnapshot(const Context& context, const Sandbox& source,
                               const std::string& name);

// In changes.cc.
Result<Reply> DiffFiles(const Context& context);
Result<Reply> MergeFiles(const Context& context);

// In network.cc.
Result<Reply> UpdateNetwork(const Context& context);

// In update.cc.
Result<Reply> Connect(const Context& context);
Result<Reply> Pause(const Context& context);
Result<Reply> SetTimeout(const Context& context);
Result<Reply> Kill(const Context& context);
Result<Reply> DeleteSnapshot(const Context& context);

}  // namespace ramet::op::e2b
