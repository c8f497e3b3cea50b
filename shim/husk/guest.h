// One sandbox's VM, from its start to its deletion.
#pragma once

#include <functional>

#include "proto/journal.pb.h"
#include "shim/husk/dormant_pool.h"
#include "shim/husk/feed.h"
#include "shim/husk/journal.h"
#include "shim/husk/metrics.h"
#include "shim/husk/snapshot.h"

namespace ramet::husk {

// What all of a node's guests share. It lasts as long as the process.
struct Commons {
  const Options& options;
  DormantPool& pool;
  Feed& feed;
  Metrics& metrics;
};

// What a guest starts from.
struct Origin {
  SnapshotRef snapshot;
  std::vector<std::string> command;
};

// Each has a thread that starts it and then waits for it to end. Thread-safe.
class Guest : public std::enable_shared_from_this<Guest> {
 public:
  Guest(Commons commons, const Journal& journal, VmRecord record)
      : commons_(commons), journal_(journal), record_(std::move(record)) {}

  // One of these, once. `find_origin` may take long.
  void Start(std::function<Result<Origin>()> find_origin, agent::Setup setup);
  // Carries on with a record from an earlier husk.
  void Adopt(Networks& networks);

  VmRecord record() const;
  Result<> SetEgress(const std::optional<Egress>& egress);
  // These fail with SOURCE_NOT_RUNNING unless it is.
  Result<CaptureResult> Capture();
  Result<Fd> ConnectToAgent() const;
  Result<vmm::Usage> Inspect() const;

  // Returns when its process and all that it held are gone.
  void Delete();

 private:
  Result<Fd> Wake(const std::function<Result<Origin>()>& find_origin, const agent::Setup& setup);
  Result<std::shared_ptr<Berth>> Occupy(const Snapshot& snapshot);
  void Follow(const Result<Fd>& agent);
  Result<std::shared_ptr<Berth>> Running() const;
  // Changes the record, and tells the journal and the watchers.
  void Update(const std::function<void(Vm&)>& change);
  void Publish();
  const Egress& egress() const;

  const Commons commons_;
  const Journal& journal_;
  mutable std::mutex mutex_;  // Guards the rest.
  VmRecord record_;
  std::shared_ptr<Berth> berth_;
  bool deleted_ = false;
};

}  // namespace ramet::husk
