#include "test/sim/node/fake_files.h"

namespace ramet::sim {
namespace {

std::string DirectoryOf(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }
Error NoSuchFile(const std::string& path) { return {path + ": no such file", ENOENT}; }

}  // namespace

Result<> FakeFiles::CheckSpace() const {
  if (Clock::now() < full_until_) return Error{"no space left on device", ENOSPC};
  return {};
}

void FakeFiles::CutPower() {
  std::erase_if(directories_,
                [](const auto& each) { return each.first.starts_with(kRunDirectory); });
  for (auto& [path, directory] : directories_) {
    if (sim_.OneIn(2)) directory.names = directory.synced_names;
    directory.synced_names = directory.names;
    for (auto& [name, file] : directory.names) file->contents = file->synced_contents;
  }
}

bool FakeFiles::IsDurable(const std::string& path) const {
  const auto directory = directories_.find(DirectoryOf(path));
  return FindFile(path) != nullptr && directory->second.synced_names.contains(BaseName(path));
}

std::string FakeFiles::AnyFileIn(const std::string& directory) const {
  for (const auto& [path, each] : directories_) {
    if (!path.starts_with(directory) || each.names.empty()) continue;
    return Cat(path, "/", each.names.begin()->first);
  }
  return "";
}

FakeFiles::File* FakeFiles::FindFile(const std::string& path) const {
  const auto directory = directories_.find(DirectoryOf(path));
  if (directory == directories_.end()) return nullptr;
  const auto file = directory->second.names.find(BaseName(path));
  return file == directory->second.names.end() ? nullptr : file->second.get();
}

Result<std::string> FakeFiles::Read(const std::string& path) const {
  if (const File* file = FindFile(path)) return file->contents;
  return NoSuchFile(path);
}

Result<std::vector<std::string>> FakeFiles::List(const std::string& directory) const {
  const auto found = directories_.find(directory);
  if (found == directories_.end()) return NoSuchFile(directory);
  std::vector<std::string> names;
  for (const auto& [name, file] : found->second.names) names.push_back(name);
  return names;
}

Result<> FakeFiles::MakeDirectories(const std::string& path) {
  if (path.starts_with(kStateDirectory) && !directories_.contains(path)) TRY(CheckSpace());
  for (std::string each = path; !each.empty(); each = DirectoryOf(each)) directories_[each];
  return {};
}

Result<> FakeFiles::Write(const std::string& path, std::string_view contents) {
  const auto directory = directories_.find(DirectoryOf(path));
  if (directory == directories_.end()) return NoSuchFile(path);
  std::shared_ptr<File>& file = directory->second.names[BaseName(path)];
  if (!file) file = std::make_shared<File>();
  file->contents.clear();
  if (path.starts_with(kStateDirectory)) TRY(CheckSpace());
  file->contents = contents;
  return {};
}

Result<> FakeFiles::Rename(const std::string& from, const std::string& to) {
  sim_.Reach(Site::kHuskStep);
  if (FindFile(from) == nullptr) return NoSuchFile(from);
  auto moved = directories_.at(DirectoryOf(from)).names.extract(BaseName(from));
  directories_.at(DirectoryOf(to)).names[BaseName(to)] = std::move(moved.mapped());
  return {};
}

Result<> FakeFiles::Remove(const std::string& path) {
  sim_.Reach(Site::kHuskStep);
  directories_.erase(path);
  if (FindFile(path) != nullptr) directories_.at(DirectoryOf(path)).names.erase(BaseName(path));
  return {};
}

Result<> FakeFiles::Sync(const std::string& path) {
  sim_.Reach(Site::kHuskStep);
  if (File* file = FindFile(path)) {
    file->synced_contents = file->contents;
  } else if (const auto directory = directories_.find(path); directory != directories_.end()) {
    directory->second.synced_names = directory->second.names;
  } else {
    return NoSuchFile(path);
  }
  return {};
}

}  // namespace ramet::sim
