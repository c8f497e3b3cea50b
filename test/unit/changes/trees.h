// Trees of files as plain maps, as disks in layers, and as real directories.
#pragma once

#include <filesystem>

#include "lib/base/file.h"
#include "lib/paths/paths.h"
#include "shim/store/changes/ext4.h"
#include "shim/store/changes/job.h"
#include "shim/store/layer_table.h"
#include "shim/store/unpack/unpack.h"
#include "test/unit/unpack/tar.h"

namespace ramet::changes {

inline constexpr mode_t kDirectory = S_IFDIR | 0755;
inline constexpr mode_t kLink = S_IFLNK | 0777;

struct Item {
  // A file's bytes, or a link's target.
  std::string data;
  mode_t mode = S_IFREG | 0644;
  uid_t owner = 0;
  bool operator==(const Item&) const = default;
};
// By absolute path, without the root.
using Tree = std::map<std::string, Item>;

inline void PrintTo(const Item& item, std::ostream* to) {
  *to << std::oct << item.mode << std::dec << " " << item.owner << " " << Printable(item.data, 200);
}

inline Result<store::DiskState> WithLayer(const store::DiskState& below,
                                          const std::vector<unpack::Member>& members) {
  std::vector<Fd> archives;
  archives.push_back(unpack::Tar(members));
  return unpack::Unpack(below, archives, TRY(store::MakeTop("/dev/shm")), store::kMaxImageSize,
                        [](uint64_t) {});
}

// `disk` has `from`. Only what differs is written.
inline Result<store::DiskState> Edited(const store::DiskState& disk, const Tree& from,
                                       const Tree& to) {
  std::vector<unpack::Member> members;
  for (const auto& [path, item] : from) {
    const std::string parent = paths::Parent(path);
    if (!to.contains(path) &&
        (parent == "/" || (to.contains(parent) && S_ISDIR(to.at(parent).mode)))) {
      members.push_back({paths::Join(parent, ".wh." + path.substr(path.rfind('/') + 1))});
    }
  }
  for (const auto& [path, item] : to) {
    if (from.contains(path) && from.at(path) == item) continue;
    members.push_back({.path = path, .data = item.data, .mode = item.mode, .owner = item.owner});
  }
  return WithLayer(disk, members);
}

// Changes some bytes of a disk, and nothing else.
inline Result<store::DiskState> Poked(const store::DiskState& state, uint64_t offset,
                                      std::string_view bytes) {
  store::Disk disk(state, TRY(store::MakeTop("/dev/shm")));
  std::string page(kBlockBytes, '\0');
  const uint64_t start = offset / kBlockBytes * kBlockBytes;
  TRY(disk.Read(start, {page.data(), page.size()}));
  bytes.copy(page.data() + offset - start, start + kBlockBytes - offset);
  TRY(disk.Write(start, {page.data(), page.size()}));
  return disk.Fork({});
}

// The trees are named "0", "1" and so on.
inline Result<std::vector<Event>> RunOn(const std::vector<store::DiskState>& disks,
                                        const Query& query) {
  Job job;
  *job.mutable_query() = query;
  job.add_mounts()->set_path("/");
  for (const store::DiskState& disk : disks) {
    Job::Tree& tree = *job.add_trees();
    tree.set_name(Cat(job.trees_size() - 1));
    store::LayerWriter layers(*tree.mutable_disks());
    *tree.mutable_disks()->add_disks() = layers.Add(disk);
    for (snapshot::Layer& layer : *tree.mutable_disks()->mutable_layers()) {
      layer.set_fd(layers.fds()[layer.fd()]);
    }
  }
  std::vector<Event> events;
  TRY(RunJob(job, [&](const Event& event) -> Result<> {
    events.push_back(event);
    return events.size() < 100'000 ? Result<>() : Fail("there are too many events");
  }));
  return events;
}

inline Result<> WriteTree(const Tree& tree, const std::string& root) {
  for (const auto& [name, item] : tree) {
    const std::string path = root + name;
    if (S_ISREG(item.mode)) TRY(WriteFile(path, item.data));
    if ((S_ISDIR(item.mode) && mkdir(path.c_str(), 0700) < 0) ||
        (S_ISLNK(item.mode) && symlink(item.data.c_str(), path.c_str()) < 0) ||
        lchown(path.c_str(), item.owner, 0) < 0 ||
        (!S_ISLNK(item.mode) && chmod(path.c_str(), item.mode) < 0)) {
      return Errno("make ", path);
    }
  }
  return {};
}

inline Result<Tree> ReadTree(const std::string& root) {
  Tree tree;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    struct stat status {};
    if (lstat(entry.path().c_str(), &status) < 0) return Errno("look at ", entry.path().string());
    Item& item = tree[entry.path().string().substr(root.size())];
    item = {.mode = status.st_mode, .owner = status.st_uid};
    if (S_ISREG(item.mode)) item.data = TRY(ReadFile(entry.path()));
    if (S_ISLNK(item.mode)) item.data = std::filesystem::read_symlink(entry.path());
  }
  return tree;
}

}  // namespace ramet::changes
