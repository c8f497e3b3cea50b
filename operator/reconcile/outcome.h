// What a reconcile has found. A step only names a reason; whether that is progress, a wait or the
// end is for the kind's table of rules to say.
#pragma once

#include <string>
#include <string_view>

#include "operator/api/reason.h"
#include "proto/husk.pb.h"

namespace ramet::op {

struct Outcome {
  Outcome(Reason reason, std::string message = "")
      : reason(reason), name(NameOf(reason)), message(std::move(message)) {}
  // For a reason that has no name of its own, and shows that of its cause.
  Outcome(Reason reason, Cause cause)
      : reason(reason), name(std::move(cause.reason)), message(std::move(cause.message)) {}
  Outcome(const Error& error) : Outcome(Reason::kRetrying, error.message) {}

  Cause cause() const { return {name, message}; }
  // Marks it as progress that isn't worth a write to the API server unless it lasts.
  Outcome QuietIf(bool condition) && {
    quiet = condition;
    return std::move(*this);
  }

  Reason reason;
  // The condition's reason and message.
  std::string name;
  std::string message;
  bool quiet = false;
};

// What a step gives the next, or else the outcome that ends the reconcile. TRY passes on both
// outcomes and plain errors.
template <typename T = std::monostate>
struct [[nodiscard]] Step : Result<T, Outcome> {
  using Result<T, Outcome>::Result;
  Step(const Error& error) : Result<T, Outcome>(Outcome(error)) {}
};

// A failure that a husk reports, with advice for the user. `image` is what the VM started from.
Outcome OutcomeOf(const husk::Failure& failure, std::string_view image = "");

// For a guest that release 0.1.0 booted. `verb` is such as "grow".
Outcome TooOldTo(std::string_view verb);

// Whether it is the node that is at fault, so that another node, or the same one later, may do.
bool IsNodeFault(Reason reason);

}  // namespace ramet::op
