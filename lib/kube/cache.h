// A copy of some objects that a watch keeps up to date.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/time.h"
#include "lib/kube/client.h"
#include "lib/kube/object.h"

namespace ramet::kube {

// What Cache does, without its types.
class Mirror {
 public:
  using Pointer = std::shared_ptr<const Object>;
  struct Hooks {
    std::function<Pointer(const Json&)> decode;
    std::function<std::vector<std::string>(const Object&)> index;
    std::function<void(const Pointer& before, const Pointer& after)> on_change;
    std::function<void(const Error&)> on_error;
  };

  Mirror(const Client& client, Selector selector, Hooks hooks);
  ~Mirror();

  void Start();
  void Stop();
  Result<> WaitForSync(Deadline deadline) const;
  Pointer Get(const std::string& key) const;
  std::vector<Pointer> All() const;
  std::vector<Pointer> Find(const std::string& term) const;
  Pointer Remember(const Json& object);

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Lists, then watches, on a thread of its own. It resumes a broken watch, lists again when it
// can't, and never gives up. Objects are immutable and shared, and have no managedFields.
// `T(const Json&)` must not throw. Thread-safe.
template <std::derived_from<Object> T = Object>
class Cache {
 public:
  using Pointer = std::shared_ptr<const T>;

  // All are optional.
  struct Hooks {
    // The terms that Find finds an object by, such as "owner/<uid>". It must not use the cache.
    std::function<std::vector<std::string>(const T&)> index;
    // Called once the cache has the change, with no lock held, on the watch's thread or
    // Remember's. `before` is null for a new object and `after` for a deleted one, even if only a
    // later list showed it gone. A name that is used again gives a deletion and an addition.
    std::function<void(const Pointer& before, const Pointer& after)> on_change;
    // A list or watch has failed, and will be tried again.
    std::function<void(const Error&)> on_error;
  };

  Cache(const Client& client, Selector selector, Hooks hooks = {})
      : mirror_(client, std::move(selector), Erase(std::move(hooks))) {}

  void Start() { mirror_.Start(); }
  // Returns promptly, and the watch calls no hook afterwards. Destruction does the same.
  void Stop() { mirror_.Stop(); }
  // Waits until the first list is in the cache and `on_change` has seen it. At the deadline it
  // fails with what is in the way.
  Result<> WaitForSync(Deadline deadline) const { return mirror_.WaitForSync(deadline); }

  // Null if there is none. See KeyOf.
  Pointer Get(const std::string& key) const { return Cast(mirror_.Get(key)); }
  // Both are in the order of their keys.
  std::vector<Pointer> All() const { return Cast(mirror_.All()); }
  std::vector<Pointer> Find(const std::string& term) const { return Cast(mirror_.Find(term)); }

  // Takes the reply to a write, so that reads are never older than one's own writes. The watch's
  // event for it is then no change. The object must match the selector. Returns it decoded.
  Pointer Remember(const Json& object) { return Cast(mirror_.Remember(object)); }

 private:
  static Pointer Cast(const Mirror::Pointer& object) {
    return std::static_pointer_cast<const T>(object);
  }

  static std::vector<Pointer> Cast(const std::vector<Mirror::Pointer>& objects) {
    std::vector<Pointer> typed;
    typed.reserve(objects.size());
    for (const Mirror::Pointer& object : objects) typed.push_back(Cast(object));
    return typed;
  }

  static Mirror::Hooks Erase(Hooks hooks) {
    return {
        .decode = [](const Json& json) { return std::make_shared<const T>(json); },
        .index =
            [index = std::move(hooks.index)](const Object& object) {
              return index ? index(static_cast<const T&>(object)) : std::vector<std::string>();
            },
        .on_change =
            [on_change = std::move(hooks.on_change)](const auto& before, const auto& after) {
              if (on_change) on_change(Cast(before), Cast(after));
            },
        .on_error = std::move(hooks.on_error),
    };
  }

  Mirror mirror_;
};

}  // namespace ramet::kube
