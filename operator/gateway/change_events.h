// The events of a diff or a merge as JSON.
#pragma once

#include "lib/kube/json.h"
#include "proto/changes.pb.h"

namespace ramet::op {

// An object with one member: change, patch, conflict, merged or keepalive.
kube::Json EncodeChangeEvent(const changes::Event& event);

}  // namespace ramet::op
