// A whole cluster in one process: an API server, nodes with husks, and operators.
#pragma once

#include <deque>

#include "operator/api/branch.h"
#include "operator/api/pool.h"
#include "operator/api/sandbox.h"
#include "test/sim/cluster/links.h"

namespace ramet::sim {

inline constexpr const char* kUserNamespace = "work";
inline constexpr const char* kHostnameLabel = "kubernetes.io/hostname";
inline constexpr const char* kSystemNamespace = "ramet-system";

// One of the operator's pods.
struct Replica {
  std::string name;
  // Of its present run.
  Process* process = nullptr;
  LinkState link;
};

// Told of each change that the API server stores. Either object can be null.
class ObjectObserver {
 public:
  virtual ~ObjectObserver() = default;
  virtual void OnSandbox(const op::SandboxPtr& before, const op::SandboxPtr& after) = 0;
  virtual void OnBranch(const op::BranchPtr& before, const op::BranchPtr& after) = 0;
};

// Never destroyed, like the programs in it.
class Cluster {
 public:
  Cluster(Simulation& sim, GuestObserver& guests, ObjectObserver& objects);

  void AddMachine();
  void AddReplica();
  // The next run starts after `downtime`.
  void KillOperator(Replica& replica, Clock::duration downtime);

  ApiServer& api_server() { return *server_; }
  // For users, whose requests take no time and never fail.
  const kube::Client& client() const { return client_; }
  DataCenter& data_center() { return center_; }
  std::deque<Machine>& machines() { return machines_; }
  std::deque<Replica>& replicas() { return replicas_; }

  // What the API server has now, by name.
  const std::map<std::string, op::SandboxPtr>& sandboxes() const { return sandboxes_; }
  const std::map<std::string, op::BranchPtr>& branches() const { return branches_; }
  const std::map<std::string, op::PoolPtr>& pools() const { return pools_; }
  // When one of those last changed.
  Clock::time_point last_change() const { return last_change_; }

 private:
  void StartOperator(Replica& replica, Clock::duration delay);
  void OnChange(const kube::Resource& resource, const ObjectPtr& before, const ObjectPtr& after);

  Simulation& sim_;
  ObjectObserver& observer_;
  Process& api_process_ = sim_.scheduler().NewProcess("api-server");
  const std::shared_ptr<ApiServer> server_ = std::make_shared<ApiServer>();
  const kube::Client client_{server_};
  DataCenter center_;
  std::deque<Machine> machines_;
  std::deque<Replica> replicas_;
  std::map<std::string, op::SandboxPtr> sandboxes_;
  std::map<std::string, op::BranchPtr> branches_;
  std::map<std::string, op::PoolPtr> pools_;
  Clock::time_point last_change_;
};

// Its name, its state and the reason for that, in a few words.
std::string Describe(const op::Sandbox& sandbox);
std::string Describe(const op::Branch& branch);
std::string Describe(const op::Pool& pool);

}  // namespace ramet::sim
