// A Sandbox's status as plain values. crds/sandboxes.yaml describes every field.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operator/api/common_status.h"
#include "operator/api/sandbox_spec.h"

namespace ramet::op {

// operator/sandbox/lifecycle.h says what each means, and alone changes it.
enum class Phase { kPending, kStarting, kRunning, kSuspended, kTerminated, kFailed };

struct ForkPoint {
  std::string id;
  // Set if the instant is a Branch's.
  std::string branch_uid;
  std::string time;
  std::string pause;
  bool copied_in_pause = false;
  bool holds_secrets = false;
  bool released = false;
  bool operator==(const ForkPoint&) const = default;
};

struct Identity {
  struct Failure {
    std::string step;
    std::string message;
    bool operator==(const Failure&) const = default;
  };
  std::vector<std::string> applied;
  std::vector<Failure> failed;
  bool operator==(const Identity&) const = default;
};

struct Timings {
  std::string capture;
  std::string make_template;
  std::string restore;
  std::string identity;
  std::string hooks;
  std::string readiness;
  std::string total;
  bool operator==(const Timings&) const = default;
};

// The children that a group adds together: all of them start, or all are removed.
struct ScaleUp {
  int64_t first_index = 0;
  int64_t previous_replicas = 0;
  std::vector<std::string> uids;
  std::optional<Cause> failure;
  bool operator==(const ScaleUp&) const = default;
};

struct Rollback {
  std::string request;
  std::string time;
  std::optional<Cause> failure;
  bool operator==(const Rollback&) const = default;
};

// The times that the guest has booted again from its own disks.
struct Reboot {
  int64_t count = 0;
  std::string time;
  std::string cause;
  // The latest value of the restart annotation that has been acted on, and why it was refused.
  std::string request;
  std::optional<Cause> failure;
  bool operator==(const Reboot&) const = default;
};

struct Incident {
  std::string reason;
  std::string message;
  std::string time;
  bool operator==(const Incident&) const = default;
};

struct CheckpointStatus {
  // Of the latest one, which is a Branch. All are empty until there is one.
  std::string branch;
  std::string branch_uid;
  std::string time;
  std::string saved_time;
  // The number in the name of the next.
  int64_t next = 0;
  bool operator==(const CheckpointStatus&) const = default;
};

// The latest time that it came back from a checkpoint.
struct Failover {
  int64_t count = 0;
  std::string checkpoint_time;
  std::string from_node;
  std::string time;
  bool operator==(const Failover&) const = default;
};

// Only the operator can write it, so it is all that the operator trusts of an object's past.
struct Status : CommonStatus {
  // Once this is past kPending, its VM is never given to a husk again.
  Phase phase = Phase::kPending;
  std::string node_name;
  std::string address;
  std::string image_digest;
  std::string branch;
  std::string ready_time;
  std::string finish_time;
  // Its own, or else its source's.
  Labels node_selector;
  std::string token_secret_name;
  bool holds_secrets = false;
  std::string credentials_version;
  std::optional<int64_t> exit_code;
  std::optional<int64_t> restart_count;
  std::optional<Reboot> reboot;
  // Its VM has stopped, and its node has the disks that that left.
  bool keeps_disk = false;
  std::optional<Resources> resources;
  std::vector<Incident> incidents;
  bool fork_snapshot_taken = false;
  std::optional<ForkPoint> fork_point;
  std::optional<Identity> identity;
  std::optional<Timings> timings;
  std::optional<int64_t> replicas;
  std::optional<int64_t> ready_replicas;
  std::string selector;
  std::optional<int64_t> observed_replicas;
  std::optional<int64_t> next_index;
  std::optional<ScaleUp> scale_up;
  std::optional<Rollback> rollback;
  std::optional<CheckpointStatus> checkpoint;
  std::optional<Failover> failover;
  bool operator==(const Status&) const = default;
};

inline int64_t FailoversSoFar(const Status& status) {
  return status.failover ? status.failover->count : 0;
}

// Whether it is Ready, and not merely because it has expired as its spec asks.
inline bool IsUsable(const Status& status) {
  return status.phase < Phase::kTerminated && IsTrue(status, "Ready");
}

}  // namespace ramet::op
