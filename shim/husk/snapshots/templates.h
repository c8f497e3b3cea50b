// A node's templates: images that have been booted, for a namespace and a machine shape.
#pragma once

#include <set>
#include <tuple>

#include "lib/base/fair_share.h"
#include "shim/husk/base/single_flight.h"
#include "shim/husk/sandbox/dependencies.h"

namespace ramet::husk {

struct Template {
  SnapshotRef snapshot;
  std::shared_ptr<const store::Image> image;
};

// Thread-safe.
class Templates {
 public:
  explicit Templates(Dependencies& deps) : deps_(deps) {}

  // Pulls and boots only what the node doesn't have. `progress` hears of the pull, whoever began
  // that, and is given an empty text at its end.
  Result<Template> Get(const std::string& ns, const ImageSource& source,
                       const store::PullProgress& progress);
  void Drop(const std::string& ns);
  // The memory of the templates that no running VM has started from directly.
  uint64_t UnusedBytes();
  // Drops one of those, or else, if the disk is short, an image that nothing uses.
  // Returns whether there was any.
  bool Evict();
  // With their namespaces.
  std::vector<std::pair<std::string, SnapshotRef>> List();
  // Those that have a template or a cached image.
  std::set<std::string> Namespaces();

 private:
  struct Pulled {
    std::shared_ptr<const store::Image> image;
    Deadline expiry;
  };
  // Each begins with the namespace.
  using Key = std::tuple<std::string, std::string, std::string>;

  Result<std::shared_ptr<const store::Image>> Pull(const std::string& ns, const ImageSource& source,
                                                   const store::PullProgress& progress);
  Result<Template> Boot(const std::string& ns, const ImageSource& source,
                        const std::shared_ptr<const store::Image>& image);

  Dependencies& deps_;
  // A boot keeps a processor busy, but also waits.
  FairShare boots_{2 * deps_.host.hypervisor.processors()};
  // By reference and credentials.
  SingleFlightCache<Key, Pulled> pulled_;
  // By digest and shape.
  SingleFlightCache<Key, Template> templates_;
  std::mutex listeners_mutex_;  // Guards the next.
  // Those who wait for a pull, by its key.
  std::multimap<Key, const store::PullProgress*> listeners_;
};

}  // namespace ramet::husk
