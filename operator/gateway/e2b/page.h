// Lists, a page at a time.
#pragma once

#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {

// The page after the query's nextToken, which is the last one's place in the order. `view` gives
// the JSON of the object with that index.
Reply PageOf(const Context& context, const std::vector<const kube::Object*>& objects,
             const std::function<kube::Json(size_t)>& view);

template <typename Pointer>
Reply Page(const Context& context, const std::vector<Pointer>& objects, const auto& view) {
  std::vector<const kube::Object*> plain;
  plain.reserve(objects.size());
  for (const Pointer& object : objects) plain.push_back(object.get());
  return PageOf(context, plain, [&](size_t index) { return view(*objects[index]); });
}

}  // namespace ramet::op::e2b
