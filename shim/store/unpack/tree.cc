#include "shim/store/unpack/tree.h"

#include <sys/stat.h>

#include <cstring>

namespace ramet::unpack {
namespace {

constexpr int kMaxSymbolicLinks = 40;
const Attributes kImpliedDirectory{.mode = S_IFDIR | 0755};

// The last first.
void PushNames(std::string_view path, std::vector<std::string>& names) {
  while (!path.empty()) {
    const size_t slash = path.rfind('/');
    const std::string_view name = path.substr(slash + 1);
    if (!name.empty() && name != ".") names.emplace_back(name);
    path = path.substr(0, slash == std::string_view::npos ? 0 : slash);
  }
}

uint8_t TypeOf(mode_t mode) {
  if (S_ISDIR(mode)) return EXT2_FT_DIR;
  if (S_ISLNK(mode)) return EXT2_FT_SYMLINK;
  if (S_ISCHR(mode)) return EXT2_FT_CHRDEV;
  if (S_ISBLK(mode)) return EXT2_FT_BLKDEV;
  return S_ISFIFO(mode) ? EXT2_FT_FIFO : EXT2_FT_REG_FILE;
}

Result<> CheckName(const std::string& name) {
  if (name.empty()) return Fail("its root is not a directory");
  if (name.size() > EXT2_NAME_LEN) return Fail("a name has more than ", EXT2_NAME_LEN, " bytes");
  return {};
}

// A directory's blocks. The last record in each reaches to its end.
class Listing {
 public:
  void Add(std::string_view name, ext2_ino_t inode, uint8_t type) {
    const ext2_dir_entry_2 record{inode, static_cast<uint16_t>(EXT2_DIR_REC_LEN(name.size())),
                                  static_cast<uint8_t>(name.size()), type};
    if (Room() < record.rec_len) Pad();
    last_ = bytes_.size();
    bytes_.append(reinterpret_cast<const char*>(&record), offsetof(ext2_dir_entry_2, name));
    bytes_.append(name).resize(last_ + record.rec_len);
  }

  const std::string& Pad() {
    bytes_.resize(bytes_.size() + Room());
    const auto length = static_cast<uint16_t>(bytes_.size() - last_);
    std::memcpy(&bytes_[last_ + offsetof(ext2_dir_entry_2, rec_len)], &length, sizeof length);
    return bytes_;
  }

 private:
  // Before the first record there is a whole block.
  size_t Room() const {
    return bytes_.empty() ? store::kPageBytes : -bytes_.size() % store::kPageBytes;
  }

  std::string bytes_;
  size_t last_ = 0;
};

}  // namespace

std::pair<std::string, std::string> SplitPath(std::string_view path) {
  std::vector<std::string> names, kept;
  PushNames(path, names);
  for (; !names.empty(); names.pop_back()) {
    if (names.back() != "..") {
      kept.push_back(std::move(names.back()));
    } else if (!kept.empty()) {
      kept.pop_back();
    }
  }
  if (kept.empty()) return {};
  std::string directory;
  for (size_t i = 0; i + 1 < kept.size(); ++i) directory += kept[i] + '/';
  return {directory, kept.back()};
}

Result<Tree> Tree::Open(Volume& volume) {
  Tree tree(volume);
  if (TRY(Inode::Read(volume, EXT2_ROOT_INO)).links() == 0) {
    TRY(Inode::Create(volume, EXT2_ROOT_INO, kImpliedDirectory));
    tree.directories_[EXT2_ROOT_INO] = {EXT2_ROOT_INO, EXT2_ROOT_INO, {}, true};
  }
  return tree;
}

Result<Tree::Directory*> Tree::Load(ext2_ino_t inode) {
  const auto [it, added] = directories_.try_emplace(inode, Directory{inode});
  if (!added) return &it->second;
  const auto take = [](ext2_ino_t, int, ext2_dir_entry* record, int, int, char*, void* into) {
    Directory& directory = *static_cast<Directory*>(into);
    const std::string_view name(record->name, ext2fs_dirent_name_len(record));
    if (name == "..") {
      directory.parent = record->inode;
    } else if (name != ".") {
      const auto type = static_cast<uint8_t>(ext2fs_dirent_file_type(record));
      directory.entries.emplace(name, Entry{record->inode, type});
    }
    return 0;
  };
  TRY(Ext2(ext2fs_dir_iterate2(volume_->fs(), inode, 0, nullptr, take, &it->second),
           "read a directory"));
  return &it->second;
}

Result<Tree::Directory*> Tree::Walk(std::string_view path, bool create) {
  std::vector<std::string> names;
  PushNames(path, names);
  Directory* at = TRY(Load(EXT2_ROOT_INO));
  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.back());
    names.pop_back();
    if (name == "..") {
      at = TRY(Load(at->parent));
      continue;
    }
    if (!at->entries.contains(name)) {
      if (!create) return nullptr;
      TRY(Create(*at, name, kImpliedDirectory));
    }
    Entry& entry = at->entries.at(name);
    if (entry.type == EXT2_FT_DIR) {
      if (create) entry.layer = layer_;
      at = TRY(Load(entry.inode));
    } else if (entry.type == EXT2_FT_SYMLINK) {
      if (++links > kMaxSymbolicLinks) return Fail("too many levels of symbolic links");
      const std::string target = TRY(TRY(Inode::Read(*volume_, entry.inode)).Target());
      PushNames(target, names);
      if (target.starts_with('/')) at = TRY(Load(EXT2_ROOT_INO));
    } else {
      if (!create) return nullptr;
      return Fail(Printable(name), " is not a directory");
    }
  }
  return at;
}

Result<Inode> Tree::Create(Directory& parent, const std::string& name,
                           const Attributes& attributes) {
  TRY(CheckName(name));
  const ext2_ino_t inode = TRY(volume_->TakeInode(S_ISDIR(attributes.mode)));
  parent.entries[name] = {inode, TypeOf(attributes.mode), layer_};
  parent.changed = true;
  if (S_ISDIR(attributes.mode)) directories_[inode] = {inode, parent.inode, {}, true};
  return Inode::Create(*volume_, inode, attributes);
}

Result<> Tree::Remove(Directory& parent, const std::string& name) {
  const auto removed = parent.entries.extract(name);
  if (!removed) return {};
  parent.changed = true;
  for (std::vector<Entry> left = {removed.mapped()}; !left.empty();) {
    const Entry entry = left.back();
    left.pop_back();
    Inode inode = TRY(Inode::Read(*volume_, entry.inode));
    if (entry.type == EXT2_FT_DIR) {
      for (const auto& child : TRY(Load(entry.inode))->entries) left.push_back(child.second);
      directories_.erase(entry.inode);
    }
    const bool last = entry.type == EXT2_FT_DIR || inode.links() <= 1;
    TRY(last ? inode.Delete() : inode.SetLinks(inode.links() - 1));
  }
  return {};
}

Result<Inode> Tree::Add(std::string_view path, const Attributes& attributes) {
  const auto [directory, name] = SplitPath(path);
  Directory& parent = *TRY(Walk(directory, /*create=*/true));
  const auto old = parent.entries.find(name);
  const bool was_directory = old != parent.entries.end() && old->second.type == EXT2_FT_DIR;
  if (S_ISDIR(attributes.mode) && (name.empty() || was_directory)) {
    if (was_directory) old->second.layer = layer_;
    Inode inode = TRY(Inode::Read(*volume_, was_directory ? old->second.inode : EXT2_ROOT_INO));
    TRY(inode.SetAttributes(attributes));
    return inode;
  }
  TRY(Remove(parent, name));
  return Create(parent, name, attributes);
}

Result<> Tree::AddHardLink(std::string_view path, std::string_view target) {
  const auto [target_directory, target_name] = SplitPath(target);
  const Directory* holder = TRY(Walk(target_directory, /*create=*/false));
  if (holder == nullptr || !holder->entries.contains(target_name)) {
    return Fail("it is a hard link to ", Printable(target), ", which doesn't exist");
  }
  const Entry entry = holder->entries.at(target_name);
  if (entry.type == EXT2_FT_DIR) return Fail("it is a hard link to a directory");
  Inode inode = TRY(Inode::Read(*volume_, entry.inode));
  if (inode.links() >= EXT2_LINK_MAX) return Fail("a file has over ", EXT2_LINK_MAX, " links");
  // First, since what it replaces may be the target's only name.
  TRY(inode.SetLinks(inode.links() + 1));

  const auto [directory, name] = SplitPath(path);
  TRY(CheckName(name));
  Directory& parent = *TRY(Walk(directory, /*create=*/true));
  TRY(Remove(parent, name));
  parent.entries[name] = {entry.inode, entry.type, layer_};
  parent.changed = true;
  return {};
}

Result<> Tree::Hide(std::string_view directory, const std::optional<std::string>& name) {
  std::vector<std::pair<Directory*, std::string>> left;
  const auto add_all = [&](Directory* parent) {
    for (const auto& entry : parent->entries) left.emplace_back(parent, entry.first);
  };
  Directory* top = TRY(Walk(directory, /*create=*/false));
  if (top == nullptr) return {};
  if (!name) add_all(top);
  if (name && top->entries.contains(*name)) left.emplace_back(top, *name);
  while (!left.empty()) {
    const auto [parent, child] = std::move(left.back());
    left.pop_back();
    if (const Entry entry = parent->entries.at(child); entry.layer != layer_) {
      TRY(Remove(*parent, child));
    } else if (entry.type == EXT2_FT_DIR) {
      add_all(TRY(Load(entry.inode)));
    }
  }
  return {};
}

Result<> Tree::Write(const Directory& directory) {
  Listing listing;
  listing.Add(".", directory.inode, EXT2_FT_DIR);
  listing.Add("..", directory.parent, EXT2_FT_DIR);
  size_t links = 2;
  for (const auto& [name, entry] : directory.entries) {
    listing.Add(name, entry.inode, entry.type);
    if (entry.type == EXT2_FT_DIR) ++links;
  }
  Inode inode = TRY(Inode::Read(*volume_, directory.inode));
  // One stands for too many to count.
  TRY(inode.SetLinks(links > EXT2_LINK_MAX ? 1 : links));
  return inode.SetContents(listing.Pad());
}

Result<> Tree::Finish() {
  if (Directory& root = *TRY(Load(EXT2_ROOT_INO)); !root.entries.contains("lost+found")) {
    TRY(Create(root, "lost+found", {.mode = S_IFDIR | 0700}));
  }
  for (const auto& [inode, directory] : directories_) {
    if (directory.changed) TRY(Write(directory));
  }
  return {};
}

}  // namespace ramet::unpack
