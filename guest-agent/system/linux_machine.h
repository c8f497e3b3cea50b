// The real Machine. Only PID 1 of a guest may use it.
#pragma once

#include "guest-agent/process/task_table.h"
#include "guest-agent/system/identity/network.h"
#include "guest-agent/system/machine.h"
#include "guest-agent/system/volumes.h"
#include "guest-agent/system/workload.h"

namespace ramet::guest {

class LinuxMachine final : public Machine {
 public:
  LinuxMachine(EventLoop& loop, TaskTable& tasks) : loop_(loop), tasks_(tasks) {}

  Result<agent::Profile> Boot(const agent::Boot& request) override;
  Result<> SaveProfile(agent::Profile profile) override;
  Result<> Grow(const agent::Grow& size) override;
  Result<> Shutdown() override;
  Result<> Flush() override;
  Result<> Commit(const agent::Commit& request) override;
  Result<> Freeze(Deadline deadline) override;
  Result<> Thaw() override { return workload_.all().Thaw(); }
  Result<> Reseed(std::string_view entropy) override;
  std::vector<IdentityStep> IdentitySteps(const agent::Resume& request) override;
  std::string machine_id() const override { return machine_id_; }
  Result<bool> HasConnections() const override { return network_.HasConnections(); }
  Usage ReadUsage() const override { return MeasureUsage(workload_.path()); }
  Incidents DetectIncidents() override { return incidents_.Check(); }
  bool HasFreshVolumes() const override { return volumes_.any_fresh(); }
  Result<> ReplaceFreshVolumes() override { return volumes_.ReplaceFresh(); }
  Result<> SignalFork() override;
  Result<> AdoptHookProcesses() override {
    return workload_.commands().MoveProcessesFrom(workload_.hooks());
  }
  int workload_cgroup() override { return workload_.commands().fd(); }
  int hook_cgroup() const override { return workload_.hooks().fd(); }

 private:
  Result<> SetClock(int64_t restored_at_unix_ns) const;
  Result<> SetAddress(const agent::Interface& interface);
  // To a new one, if `id` is empty.
  Result<> SetMachineId(const std::string& id);
  Result<> ResetSshHostKeys();

  EventLoop& loop_;
  TaskTable& tasks_;
  Workload workload_;
  IncidentDetector incidents_;
  std::string machine_id_;
  Volumes volumes_;
  Network network_;
  Fd random_;
  Clock::time_point frozen_at_;
  bool resumed_ = false;
};

}  // namespace ramet::guest
