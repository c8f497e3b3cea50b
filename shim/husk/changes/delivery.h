// Writes a merge into its target, by way of the guest's agent.
#pragma once

#include "proto/comparer.pb.h"
#include "shim/husk/sandbox/guest.h"

namespace ramet::husk {

// The Error::code of a merge that may or may not have been made. After any other it hasn't.
inline constexpr int kOutcomeUnknown = EINPROGRESS;

// Until Commit, the workload sees none of it, and destruction calls it off. For one thread.
class Delivery {
 public:
  // With `secrets`, the target holds secrets from now on.
  static Result<Delivery> Begin(std::shared_ptr<Guest> target, const CompareRequest& request,
                                bool secrets);

  Result<> Send(const agent::Piece& piece);
  // For its next answer. After the last piece, that says that all is staged.
  Result<> AwaitHelper();
  // Once all is staged.
  Result<> Commit(bool force);

 private:
  std::shared_ptr<Guest> target_;
  std::shared_ptr<void> slot_;
  std::string id_;
  Fd helper_;
};

}  // namespace ramet::husk
