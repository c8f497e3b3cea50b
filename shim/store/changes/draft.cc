#include "shim/store/changes/draft.h"

#include <algorithm>
#include <set>

#include "lib/paths/paths.h"

namespace ramet::changes {
namespace {

constexpr uint64_t kMaxMergedTextBytes = uint64_t{512} << 20;

}  // namespace

Result<const std::vector<Ext4::Entry>*> Draft::Listing(InodeNumber inode) {
  if (!listings_.contains(inode)) {
    const bool directory = S_ISDIR(TRY(ext4_.Peek(inode)).first);
    listings_[inode] = directory ? TRY(ext4_.List(inode)) : std::vector<Ext4::Entry>();
  }
  return &listings_[inode];
}

Result<InodeNumber> Draft::Find(const std::string& path) {
  InodeNumber inode = kRootInode;
  for (size_t at = root_ == "/" ? 1 : root_.size() + 1; at < path.size();) {
    const std::string name = path.substr(at, path.find('/', at) - at);
    const std::vector<Ext4::Entry>& entries = *TRY(Listing(inode));
    const auto entry = std::ranges::lower_bound(entries, name, {}, &Ext4::Entry::name);
    if (entry == entries.end() || entry->name != name) return 0;
    inode = entry->inode;
    at += name.size() + 1;
  }
  return inode;
}

Result<File> Draft::At(const std::string& path) {
  const auto replaced = replaced_.find(path);
  return replaced != replaced_.end() ? replaced->second : File::Of(ext4_, TRY(Find(path)));
}

Result<std::vector<std::string>> Draft::ChildrenOf(const std::string& path) {
  std::set<std::string> children;
  for (const auto* entries = TRY(Listing(TRY(Find(path)))); const Ext4::Entry& entry : *entries) {
    children.insert(paths::Join(path, entry.name));
  }
  const std::string prefix = path == "/" ? path : path + "/";
  for (auto it = replaced_.upper_bound(prefix);
       it != replaced_.end() && it->first.starts_with(prefix); ++it) {
    if (!it->second.exists()) {
      children.erase(it->first);
    } else if (it->first.find('/', prefix.size()) == std::string::npos) {
      children.insert(it->first);
    }
  }
  return std::vector(children.begin(), children.end());
}

Result<> Draft::Set(const std::string& path, File file) {
  if (file.text && (text_bytes_ += file.text->size()) > kMaxMergedTextBytes) {
    return Fail("over ", kMaxMergedTextBytes >> 20,
                " MiB of text has changed on both sides; merge fewer paths at a time");
  }
  replaced_[path] = std::move(file);
  return {};
}

Result<std::vector<Difference>> Draft::Differences() {
  std::vector<Difference> differences;
  for (const auto& [path, after] : replaced_) {
    File before = TRY(File::Of(ext4_, TRY(Find(path))));
    const bool same_contents = TRY(SameContents(before, after));
    if (same_contents && SameAttributes(before, after)) continue;
    differences.push_back({path, std::move(before), after, !same_contents});
  }
  return differences;
}

}  // namespace ramet::changes
