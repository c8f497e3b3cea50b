// The husk's own requests to a guest's agent. The agent's answers are untrusted.
#pragma once

#include "proto/husk.pb.h"
#include "shim/husk/host/hypervisor.h"

namespace ramet::husk {

inline constexpr auto kIdentityTimeout = std::chrono::seconds(30);
// Calls to the guest, and its deletion, wait for a resumption for up to this long.
inline constexpr auto kThawPatience = std::chrono::minutes(2);
// After its connections close, a dying VMM takes a moment to be seen dead.
inline constexpr auto kExitGrace = std::chrono::milliseconds(500);

// Reads the agent's report into `checked`, with only known steps and printable messages. Fails
// unless the guest confirms every step that `mode` requires: with IDENTITY_TIMEOUT if no answer
// came or a step ran out of time, and otherwise with IDENTITY_RESET_FAILED.
Result<> AwaitIdentity(AgentChannel& agent, agent::IdentityMode mode, Deadline deadline,
                       agent::IdentityReport& checked);

// After AwaitIdentity has failed for `why`: whether the agent says that it hasn't thawed.
bool StaysFrozen(AgentChannel& agent, const Error& why, Deadline deadline);

// Waits for the hooks and the readiness probe. The agent times those itself, so its silence is
// IDENTITY_TIMEOUT.
Result<agent::Ready> AwaitReady(AgentChannel& agent, Deadline deadline);
// By when a sound agent has answered, if it begins on this setup's hooks and probe now.
Deadline ReadyDeadline(const agent::Setup& setup);

// For a guest that wakes from a suspension as the machine that it was.
agent::Setup PreservingSetup(bool signal);
// For how many milliseconds the guest says that it has been idle.
Result<uint64_t> AskIdleness(const MicroVm& vm, Deadline deadline);
// These two return when the guest has done it.
Result<> AskToGrow(const MicroVm& vm, const Shape& shape);
Result<> AskToShutDown(const MicroVm& vm);
// Asks the agent to report the command's exit, and incidents. Null if it can't be reached.
std::unique_ptr<AgentChannel> WatchAgent(const MicroVm& vm);

// Records what one of the agent's answers to a Watch reports: the command's exit or restart, or an
// incident.
void ApplyAgentReport(const agent::Response& report, Vm& vm);

}  // namespace ramet::husk
