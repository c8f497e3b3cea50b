// A recipe as the steps that a guest's agent takes, each with its key in the cache.
#pragma once

#include "operator/api/build.h"
#include "proto/agent.pb.h"

namespace ramet::op {

struct Action {
  // As BuildStatus::step. The source and the start can each have several actions.
  int64_t number = 0;
  // For people, such as "RUN make".
  std::string title;
  // Its id is its key: a hash of the machine, and of this action and all before it.
  agent::BuildStep request;
  // For a copy.
  std::string upload;
  // The name under which this build saves it. Empty for what is too cheap to be worth a Branch.
  std::string branch;
  // No other build's Branch will do.
  bool fresh = false;

  const std::string& key() const { return request.id(); }
};

// Never empty, and its last action is saved.
using Plan = std::vector<Action>;

// For BuildStatus::recipe.
std::string HashOf(const Recipe& recipe);

// `origin` is the image, or the UID of the Branch that it starts from.
Plan MakePlan(const Build& build, const std::string& origin);

}  // namespace ramet::op
