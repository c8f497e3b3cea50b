// The real controller, between an API server in memory and scripted husks, on a virtual clock.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "operator/controller/controller.h"
#include "test/sim/api_server/api_server.h"
#include "test/unit/operator/fake_husk.h"

namespace ramet::op {

// Objects but Ramet's own pods are in the namespace "default", and are found by name alone,
// whichever of Ramet's kinds they are. JSON is given as text. Each change returns once the operator
// has had time to act on it.
class TestCluster {
 public:
  // It starts with the node "node-1". --gtest_random_seed is added to the scheduler's seed.
  explicit TestCluster(uint64_t seed = 1);

  // Adds "node-2", and so on.
  FakeHusk& AddNode();
  void RenewLease(int node);
  FakeHusk& husk(int node = 1) { return *husks_.at(Cat("10.0.0.", node, ":9443")); }
  // Cordons the node and evicts its pods, as `kubectl drain` does.
  void Drain(int node);

  void Create(const kube::Resource& resource, const std::string& name, std::string_view object);
  // `fields` are further fields of the spec, such as `"ttl": "1h"`.
  void FromImage(const std::string& name, std::string_view fields = "");
  // `kind` is "Sandbox", "Branch" or "Pool".
  void From(const char* kind, const std::string& source, const std::string& name,
            std::string_view fields = "");
  void BranchOf(const std::string& source, const std::string& name, std::string_view fields = "");
  // A Sandbox whose variable KEY is from the Secret "secret", which this creates too.
  void HolderOfSecrets(const std::string& name);
  void PoolOf(int replicas, const std::string& name);

  void Patch(const kube::Resource& resource, const std::string& name, std::string_view patch);
  void SetStatus(const kube::Resource& resource, const std::string& name, std::string_view status);
  void Edit(const std::string& name, std::string_view fields);
  void Annotate(const kube::Resource& resource, const std::string& name, const std::string& key,
                const std::string& value);
  void Delete(const kube::Resource& resource, const std::string& name,
              const char* propagation = "Background");
  void Delete(const std::string& name) { Delete(ResourceOf(name), name); }

  // Lets time pass with the operator stopped, which is quicker than having it poll, and then lets
  // it catch up.
  void Skip(Clock::duration duration);
  // Kills the operator as it makes its `count`th call from now, to a husk or to write an object.
  void KillOperatorAtCall(int count) { calls_until_kill_ = count; }
  bool operator_is_dead() const { return operator_->killed; }
  void RestartOperator();
  // From now on the API server gives the operator this error when it creates such an object.
  void RefuseCreation(const kube::Resource& resource, std::optional<Error> error);
  // The answer to the operator's next read of one Sandbox takes that long to come back.
  void DelayNextRead(Clock::duration delay) { read_delay_ = delay; }

  // "Gone", or its phase if it has one, Ready's reason, and whichever of "Stalled" and "Rejected"
  // hold, such as "Failed VMLost Stalled".
  std::string State(const std::string& name) const;
  // Of its Ready condition.
  std::string Message(const std::string& name) const;
  // The status, the reason and the message of another of its conditions, or empty.
  std::string ConditionOf(const std::string& name, std::string_view type) const;
  // The value at that JSON pointer: a string as it is, anything else as JSON, or "null".
  std::string Field(const kube::Resource& resource, const std::string& name,
                    const char* pointer) const;
  std::string Field(const std::string& name, const char* pointer) const {
    return Field(ResourceOf(name), name, pointer);
  }
  std::string Uid(const std::string& name) const { return Field(name, "/metadata/uid"); }
  std::vector<std::string> Names(const kube::Resource& resource) const;
  // Those that have the label of this group.
  std::vector<std::string> ChildrenOf(const std::string& group) const;
  // The reasons of the Events about the object of that name.
  std::vector<std::string> EventsOf(const std::string& name) const;
  // On all nodes, of VMs in that state.
  int CountVms(husk::Vm::State state = husk::Vm::RUNNING) const;
  // How many times the operator has written a Sandbox, a Branch or a pool.
  int writes() const { return writes_; }
  // How many requests the operator has made of each resource, such as "sandboxes/status".
  std::map<std::string, int>& requests() { return requests_; }
  // What the operator has logged as warnings.
  static std::vector<std::string>& warnings();

 private:
  class OperatorsApi;

  kube::Resource ResourceOf(const std::string& name) const;
  void CountCall();

  sim::Scheduler scheduler_;
  const std::shared_ptr<sim::ApiServer> server_ = std::make_shared<sim::ApiServer>();
  const kube::Client client_{server_};
  // By address.
  std::map<std::string, std::shared_ptr<FakeHusk>> husks_;
  sim::Process* operator_ = nullptr;
  int calls_until_kill_ = 0;
  int writes_ = 0;
  std::map<std::string, int> requests_;
  Clock::duration read_delay_{};
  // By the resource's plural.
  std::map<std::string_view, std::optional<Error>> refusals_;
};

// A row of a table: what is done to a new cluster, and what then becomes of the object named "it".
struct Scenario {
  const char* name;
  std::function<void(TestCluster&)> run;
  // As TestCluster::State.
  std::string state;
  // A part of its message.
  std::string message;
};

inline void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

class Reconciler : public testing::TestWithParam<Scenario> {};

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;
using testing::UnorderedElementsAre;
using Failure = husk::Failure;

}  // namespace ramet::op
