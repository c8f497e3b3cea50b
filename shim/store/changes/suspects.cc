// From blocks to inodes, and from inodes to the directories that lead to them.
//
// ext4 has no map in either direction. Each step has a short cut that nearly always gives the whole
// answer, a way to tell whether it has, and a full search for when it hasn't.

#include "shim/store/changes/suspects.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

namespace ramet::changes {
namespace {

using Inodes = std::set<InodeNumber>;

// How far before a file's inode its directory's is looked for. ext4 and the unpacker both give a
// new file the first free inode that is near its directory's.
constexpr InodeNumber kNearInodes = 2048;

// `bytes` are of the layer. If the node's file system can't tell, all of them count as data.
void AddData(const store::Layer& layer, Range bytes, std::vector<Range>& blocks) {
  for (uint64_t at = bytes.start; at < bytes.end;) {
    const off_t data = lseek(layer.fd.get(), static_cast<off_t>(at), SEEK_DATA);
    if (data < 0 && errno == ENXIO) return;
    const off_t hole = data < 0 ? -1 : lseek(layer.fd.get(), data, SEEK_HOLE);
    const uint64_t start = data < 0 ? at : data;
    if (start >= bytes.end) return;
    at = hole <= data ? bytes.end : std::min<uint64_t>(hole, bytes.end);
    blocks.push_back({start / kBlockBytes, (at + kBlockBytes - 1) / kBlockBytes});
  }
}

// Sorts them, and joins those that touch.
std::vector<Range> Union(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::start);
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    if (joined.empty() || range.start > joined.back().end) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

// The first of `ranges`, which are sorted and apart, that ends after `block`.
auto From(const std::vector<Range>& ranges, uint64_t block) {
  return std::ranges::upper_bound(ranges, block, {}, &Range::end);
}

bool Overlaps(const std::vector<Range>& ranges, Range range) {
  const auto next = From(ranges, range.start);
  return next != ranges.end() && next->start < range.end;
}

Result<std::vector<Range>> BlocksOf(Ext4& ext4, InodeNumber inode) {
  if (TRY(ext4.Peek(inode)).first == 0) return std::vector<Range>();
  auto [data, blocks] = TRY(ext4.AllocationOf(inode));
  for (const Ext4::Run& run : data) blocks.push_back(run.blocks);
  return std::move(blocks);
}

bool HaveOneLayout(const Ext4::Layout& first, const Ext4::Layout& second) {
  const auto ends = std::ranges::mismatch(first.inode_tables, second.inode_tables);
  return first.inode_bytes == second.inode_bytes &&
         first.inodes_per_group == second.inodes_per_group &&
         (ends.in1 == first.inode_tables.end() || ends.in2 == second.inode_tables.end());
}

// Those whose bytes in the tables differ.
Result<Inodes> ChangedInodes(const Ext4& before, const Ext4& after,
                             const std::vector<Range>& unshared) {
  const auto& [inode_bytes, per_group, tables, bookkeeping] = after.layout();
  const uint64_t per_block = kBlockBytes / inode_bytes;
  Inodes changed;
  for (uint64_t group = 0; group < tables.size(); ++group) {
    const Range table = tables[group];
    for (auto it = From(unshared, table.start); it != unshared.end() && it->start < table.end;
         ++it) {
      const Range part{std::max(it->start, table.start), std::min(it->end, table.end)};
      const std::string now = TRY(after.Read(part));
      const std::string then = group < before.layout().inode_tables.size()
                                   ? TRY(before.Read(part))
                                   : std::string(now.size(), '\0');
      uint64_t inode = 1 + group * per_group + (part.start - table.start) * per_block;
      for (size_t at = 0; at < now.size(); at += inode_bytes, ++inode) {
        if (now.compare(at, inode_bytes, then, at, inode_bytes) != 0) changed.insert(inode);
      }
    }
  }
  return changed;
}

// The blocks that differ, that are in use on both sides, and that belong to none of `changed`. A
// write through a mapping can leave its inode as it was.
Result<std::vector<Range>> StrayBlocks(Ext4& before, Ext4& after,
                                       const std::vector<Range>& unshared, const Inodes& changed) {
  std::vector<Range> known = after.layout().bookkeeping;
  std::ranges::copy(after.layout().inode_tables, std::back_inserter(known));
  for (const InodeNumber inode : changed) {
    std::ranges::copy(TRY(BlocksOf(after, inode)), std::back_inserter(known));
  }
  known = Union(std::move(known));
  std::vector<Range> stray;
  for (const Range& range : unshared) {
    for (uint64_t block = range.start; block < range.end; ++block) {
      const Range one{block, block + 1};
      if (Overlaps(known, one)) {
        block = From(known, block)->end - 1;
      } else if (TRY(after.IsAllocated(block)) && TRY(before.IsAllocated(block)) &&
                 TRY(before.Read(one)) != TRY(after.Read(one))) {
        store::Append(stray, one);
      }
    }
  }
  return stray;
}

// Gives `visit` each directory's inode once, until that returns false.
Result<> EachDirectory(Ext4& ext4, const std::function<Result<bool>(InodeNumber)>& visit) {
  Inodes seen{kRootInode};
  for (std::deque<InodeNumber> next{kRootInode}; !next.empty(); next.pop_front()) {
    if (!TRY(visit(next.front()))) break;
    TRY(ext4.Scan(next.front(), [&](std::string_view, InodeNumber inode, bool directory) {
      if (directory && seen.insert(inode).second) next.push_back(inode);
    }));
  }
  return {};
}

Result<> AddOwners(Ext4& ext4, const std::vector<Range>& blocks, Inodes& owners) {
  if (blocks.empty()) return {};
  return EachDirectory(ext4, [&](InodeNumber directory) -> Result<bool> {
    Inodes inodes{directory};
    TRY(ext4.Scan(directory, [&](auto, InodeNumber inode, bool) { inodes.insert(inode); }));
    for (const InodeNumber inode : inodes) {
      if (std::ranges::any_of(TRY(BlocksOf(ext4, inode)),
                              std::bind_front(Overlaps, std::cref(blocks)))) {
        owners.insert(inode);
      }
    }
    return true;
  });
}

// Finds the directories that have the names of some files.
class NameSearch {
 public:
  explicit NameSearch(Ext4& ext4) : ext4_(ext4) {}

  void Want(InodeNumber file, uint32_t names) { missing_[file] = names; }

  // `likely` are tried first.
  Result<Inodes> Run(const Inodes& likely) && {
    for (const InodeNumber directory : likely) TRY(Search(directory));
    InodeNumber tried = 0;
    for (const auto wanted = missing_; const auto& [file, names] : wanted) {
      const InodeNumber least = std::max(tried, file - std::min(file, kNearInodes));
      for (InodeNumber near = file; near > least && missing_.contains(file); --near) {
        tried = file;
        if (S_ISDIR(TRY(ext4_.Peek(near)).first)) TRY(Search(near));
      }
    }
    TRY(EachDirectory(ext4_, std::bind_front(&NameSearch::Search, this)));
    return std::move(holders_);
  }

 private:
  // Returns whether any name is still missing.
  Result<bool> Search(InodeNumber directory) {
    if (missing_.empty() || !searched_.insert(directory).second) return !missing_.empty();
    TRY(ext4_.Scan(directory, [&](std::string_view, InodeNumber inode, bool) {
      const auto found = missing_.find(inode);
      if (found == missing_.end()) return;
      holders_.insert(directory);
      if (--found->second == 0) missing_.erase(found);
    }));
    return !missing_.empty();
  }

  Ext4& ext4_;
  // How many of each file's names have yet to be found.
  std::map<InodeNumber, uint32_t> missing_;
  Inodes searched_;
  Inodes holders_;
};

// Those of `changed` that are directories, and those that have a name of any other.
Result<Inodes> DirectoriesOf(Ext4& before, Ext4& after, const Inodes& changed) {
  Inodes directories;
  NameSearch search(after);
  for (const InodeNumber inode : changed) {
    const auto [mode, names] = TRY(after.Peek(inode));
    if (S_ISDIR(mode)) {
      directories.insert(inode);
    } else if (mode != 0 && TRY(before.Peek(inode)).first != 0) {
      // One that is new has its names only in directories that have changed.
      search.Want(inode, names);
    }
  }
  directories.merge(TRY(std::move(search).Run(directories)));
  return directories;
}

}  // namespace

std::vector<Range> Unshared(const Ext4& first, const Ext4& second, Range blocks) {
  const store::DiskState &one = first.disk(), &other = second.disk();
  std::vector<Range> found;
  for (const auto& [whole, own] :
       one.map.Slice({blocks.start * kBlockBytes, blocks.end * kBlockBytes})) {
    for (const auto& [bytes, its] : other.map.Slice(whole)) {
      const store::Layer &mine = own ? *own : *one.base, &theirs = its ? *its : *other.base;
      if (mine.id == theirs.id) continue;
      AddData(mine, bytes, found);
      AddData(theirs, bytes, found);
    }
  }
  return Union(std::move(found));
}

Result<Suspects> Suspects::Find(Ext4& before, Ext4& after) {
  Suspects suspects;
  suspects.all_ = !HaveOneLayout(before.layout(), after.layout());
  if (suspects.all_) return suspects;
  const std::vector<Range> unshared = Unshared(before, after, {0, after.blocks()});
  Inodes changed = TRY(ChangedInodes(before, after, unshared));
  const std::vector<Range> stray = TRY(StrayBlocks(before, after, unshared, changed));
  TRY(AddOwners(after, stray, changed));
  for (const Inodes directories = TRY(DirectoriesOf(before, after, changed));
       InodeNumber directory : directories) {
    while (suspects.inodes_.insert(directory).second) directory = TRY(after.ParentOf(directory));
  }
  suspects.inodes_.insert(changed.begin(), changed.end());
  return suspects;
}

}  // namespace ramet::changes
