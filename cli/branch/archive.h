// A Branch as one file: a tar archive of an OCI layout. Nothing is ever extracted to a path.
#pragma once

#include <map>

#include "shim/store/saved/manifest.h"

struct archive;

namespace ramet::cli {

class ArchiveWriter {
 public:
  // `file` outlives it.
  static Result<ArchiveWriter> Create(const Fd& file);

  // `produce` gives exactly `size` bytes.
  Result<> Add(const std::string& name, uint64_t size, const store::Producer& produce);
  Result<> Add(const std::string& name, const std::string& text);
  Result<> Finish();

 private:
  std::shared_ptr<archive> archive_;
};

// The archive is untrusted.
class ArchiveReader {
 public:
  // Checks its members' names and sizes against its manifest.
  static Result<ArchiveReader> Open(const std::string& path);

  const store::Blob& digest() const { return digest_; }
  const store::Manifest& manifest() const { return manifest_; }
  // Gives the member's bytes in pieces of at most `piece_bytes`.
  Result<> Read(const std::string& name, size_t piece_bytes, const store::Sink& sink) const;

 private:
  // `visit` gets each regular member, and returns whether to go on.
  Result<> Walk(const std::function<Result<bool>(archive*, const std::string& name, uint64_t size)>&
                    visit) const;
  Result<std::string> ReadText(const std::string& name) const;

  std::string path_;
  std::map<std::string, uint64_t> sizes_;
  store::Blob digest_;
  store::Manifest manifest_;
};

}  // namespace ramet::cli
