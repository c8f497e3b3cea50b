// The gateway's calls about Branches, for `kubectl ramet branch`. docs/api.md describes them.
#pragma once

#include "operator/gateway/process.h"
#include "operator/pass.h"

namespace ramet::op {

struct BranchCall {
  // Read, Write or Diff.
  std::string method;
  std::string uid;
  std::string token;
  std::string digest;
  uint64_t offset = 0;
  std::string other_uid;
  std::string other_token;
};

// `body` is called only once the token has passed. Returns the reply's body.
Result<std::string, Refusal> AnswerBranchCall(
    const World& world, const BranchCall& call,
    const std::function<Result<std::string, Refusal>()>& body);

}  // namespace ramet::op
