#pragma once

#include "proto/husk.pb.h"
#include "shim/store/image.h"

namespace ramet::husk {

// How the husk's coordination reaches OCI images, and the node's cache of them. Thread-safe.
class ImagePuller {
 public:
  virtual ~ImagePuller() = default;

  // Asks the registry, unless the reference has a digest that this namespace has pulled before.
  // An error has its Failure::Reason.
  virtual Result<store::Image> Pull(const std::string& ns, const ImageSource& source,
                                    const store::PullProgress& progress) = 0;

  // Those that have images in the cache.
  virtual std::vector<std::string> Namespaces() = 0;
  // Ends a namespace's right to its cached images, and deletes those that no other has pulled.
  virtual void Forget(const std::string& ns) = 0;
  // Deletes one cached image whose disk nobody has open. Returns whether there was any.
  virtual bool EvictUnused() = 0;
};

}  // namespace ramet::husk
