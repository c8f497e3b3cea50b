#pragma once

#include <mutex>

#include "lib/kube/cache.h"

namespace ramet::op {

// For a kind that a cluster has very many of, and that is watched only once something needs it.
// Thread-safe.
template <typename T = kube::Object>
class LazyCache {
 public:
  LazyCache(const kube::Client& client, kube::Selector selector,
            typename kube::Cache<T>::Hooks hooks)
      : cache_(client, std::move(selector), std::move(hooks)) {}

  // It fails if the cache takes long to fill, which goes on meanwhile.
  Result<const kube::Cache<T>*> Get() {
    std::call_once(started_, [this] { cache_.Start(); });
    TRY(cache_.WaitForSync(After(std::chrono::seconds(10))));
    return &cache_;
  }

 private:
  std::once_flag started_;
  kube::Cache<T> cache_;
};

}  // namespace ramet::op
