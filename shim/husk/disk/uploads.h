// The files that builds copy, as proto/husk.proto describes them.
#pragma once

#include <mutex>

#include "lib/base/thread.h"
#include "proto/husk.pb.h"

namespace ramet::husk {

// Each is <directory>/<namespace>/<id>, and until it is whole <id>.<attempt>. Requests must have
// been validated. Thread-safe.
class Uploads {
 public:
  struct Limits {
    uint64_t upload_bytes = uint64_t{8} << 30;
    uint64_t namespace_bytes = uint64_t{32} << 30;
    size_t namespace_files = 4096;
  };

  Uploads(std::string directory, uint64_t keep_free_bytes, Limits limits);
  Uploads(std::string directory, uint64_t keep_free_bytes)
      : Uploads(std::move(directory), keep_free_bytes, Limits()) {}

  // One that is whole already stays as it is, since a build may be reading it.
  Result<> Write(const WriteUploadRequest& request);
  Result<std::string> Read(const ReadUploadRequest& request) const;

  // Deletes what has been unused for too long. It also runs by itself.
  void Expire();

 private:
  Result<> Append(const WriteUploadRequest& request, const std::string& draft);
  // Deletes the least recently used until `bytes` more would fit. It spares those in recent use.
  Result<> MakeRoom(const std::string& folder, uint64_t bytes);

  const std::string directory_;
  const uint64_t keep_free_bytes_;
  const Limits limits_;
  std::mutex mutex_;  // Held to delete.
  Thread expirer_;
};

}  // namespace ramet::husk
