#include "operator/api/children.h"

#include <algorithm>

#include "lib/base/sha256.h"

namespace ramet::op {

std::string ChildName(std::string_view group, int64_t index) {
  constexpr size_t kLimit = 63;
  if (std::string name = Cat(group, "-", index); name.size() <= kLimit) return name;

  const std::string suffix = Cat("-", Sha256(group).substr(0, 6), "-", index);
  std::string_view stem = group.substr(0, kLimit - suffix.size());
  if (stem.ends_with('.')) stem.remove_suffix(1);
  return Cat(stem, suffix);
}

Spec ChildSpec(const Spec& group) {
  Spec child = group;
  child.replicas.reset();
  child.ttl.clear();
  child.ttl_seconds_after_finished.reset();
  child.ports.clear();
  child.suspend = false;
  child.idle_timeout.clear();
  child.checkpoint.reset();
  return child;
}

bool Admits(const Sandbox& group, const Sandbox& child) {
  const auto& scale_up = group.status.scale_up;
  if (!scale_up || child.owner_uid != group.uid || child.ns != group.ns) return false;
  if (!child.index || *child.index < scale_up->first_index ||
      *child.index >= group.status.next_index.value_or(0) ||
      child.name != ChildName(group.name, *child.index)) {
    return false;
  }
  if (!scale_up->uids.empty()) return std::ranges::count(scale_up->uids, child.uid) > 0;

  // The fields that can change may have done so, on either, since the child was created.
  Spec expected = ChildSpec(group.spec);
  expected.network = child.spec.network;
  expected.resources = child.spec.resources;
  expected.ttl = child.spec.ttl;
  expected.ttl_seconds_after_finished = child.spec.ttl_seconds_after_finished;
  expected.ports = child.spec.ports;
  expected.suspend = child.spec.suspend;
  expected.idle_timeout = child.spec.idle_timeout;
  expected.checkpoint = child.spec.checkpoint;
  expected.fork_point_retention = child.spec.fork_point_retention;
  return child.spec == expected;
}

bool IsChildOf(const Sandbox& group, const Sandbox& child) {
  const auto& fork_point = child.status.fork_point;
  return (child.owner_uid == group.uid && fork_point && fork_point->id == group.uid) ||
         Admits(group, child);
}

EffectiveSpec EffectiveSpecOf(const Sandbox& sandbox, const Sandbox* group) {
  const Spec& own = sandbox.spec;
  const Spec& inherited = group != nullptr ? group->spec : own;
  EffectiveSpec spec{.suspend = own.suspend || inherited.suspend,
                     .ports = own.ports.empty() ? inherited.ports : own.ports,
                     .checkpoint = own.checkpoint ? own.checkpoint : inherited.checkpoint};
  const std::string& idle = own.idle_timeout.empty() ? inherited.idle_timeout : own.idle_timeout;
  if (const auto span = kube::ParseDuration(idle)) spec.idle_timeout = *span;
  return spec;
}

}  // namespace ramet::op
