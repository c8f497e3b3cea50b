// The directory from which a Dockerfile's COPY takes its files.
#pragma once

#include <filesystem>
#include <map>

#include "lib/dockerfile/syntax.h"

namespace ramet::cli {

class BuildContext {
 public:
  // It reads the directory's .dockerignore.
  static Result<BuildContext> Open(const std::string& directory);

  // Finds the files at a normal path or pattern, and returns the name of their upload: a hash of
  // their names, modes and contents, and not of their times.
  Result<std::string> Add(const std::string& source);

  // The source of each upload, by its name.
  const std::map<std::string, std::string>& uploads() const { return uploads_; }
  // As a gzipped tar file. It fails if they have changed since Add.
  Result<> Pack(const std::string& upload, const std::string& file) const;

 private:
  BuildContext(std::filesystem::path root, dockerfile::IgnoreList ignored)
      : root_(std::move(root)), ignored_(std::move(ignored)) {}

  // Where each file is, by its name in the archive.
  using Listing = std::map<std::string, std::filesystem::path>;
  Result<Listing> List(const std::string& source) const;
  Result<> AddTree(const std::string& name, const std::filesystem::path& path, Listing& to) const;

  std::filesystem::path root_;
  dockerfile::IgnoreList ignored_;
  std::map<std::string, std::string> uploads_;
};

}  // namespace ramet::cli
