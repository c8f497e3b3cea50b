// From an object's spec to the husk's requests, and from the husk's reports to its status.
#pragma once

#include "operator/api/branch.h"
#include "operator/api/secrets.h"
#include "proto/husk.pb.h"

namespace ramet::op {

husk::Ref RefOf(const kube::Object& object);
husk::Size SizeOf(const Spec& spec);

// All but the fork point and the registry's credentials. `secrets` has every GuestSecrets key.
// An error is final, and quotes no secret.
Result<husk::StartRequest> MakeStartRequest(const Sandbox& sandbox, const Secrets& secrets);
// For a VM that takes the place of one that has run. It lacks only its Branch.
Result<husk::StartRequest> MakeFailoverRequest(const Sandbox& sandbox, const Branch& checkpoint);
husk::SetEgressRequest MakeEgressRequest(const Sandbox& sandbox);
// The earliest husk that would hold a guest to these rules.
husk::Revision RevisionFor(const husk::Egress& egress);
// `keys` are the namespace's. They are sent only for a sandbox that holds secrets.
husk::ResumeRequest MakeResumeRequest(const Sandbox& sandbox, husk::Keys keys);

// As a status has it.
std::string InstantOf(const husk::Branch& branch);
std::string InstantOf(const husk::ForkPoint& fork_point);
void RecordForkPoint(const husk::ForkPoint& fork_point, Status& status);
void RecordVm(const husk::Vm& vm, Status& status);
void RecordBranch(const husk::Branch& branch, BranchStatus& status);

}  // namespace ramet::op
