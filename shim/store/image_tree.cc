#include "shim/store/image_tree.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "lib/base/process.h"

namespace ramet::store {
namespace {

using std::chrono::seconds;

constexpr uint64_t kBlockBytes = 4096;
constexpr uint64_t kInodeBytes = 256;
// One block of bitmap describes a group's blocks, and another its inodes.
constexpr uint64_t kGroupLimit = kBlockBytes * 8;
// Every group that the guest adds has as many inodes as the first ones. This is 655,360 in 4 GiB,
// since a tree such as node_modules has a file for every few KiB.
constexpr uint64_t kMinInodesPerGroup = 20480;

// meta_bg keeps descriptors with their groups, so growth needs no room reserved ahead, and
// uninit_bg lets new groups' tables go unwritten. "none" shuts out the host's mke2fs.conf.
constexpr const char* kFeatures =
    "none,sparse_super,large_file,huge_file,filetype,dir_index,dir_nlink,ext_attr,extent,"
    "extra_isize,flex_bg,meta_bg,uninit_bg";

// Files that vanish meanwhile are left out.
Result<TreeSize> Measure(std::string tree) {
  const std::array<char*, 2> roots{tree.data(), nullptr};
  const std::unique_ptr<FTS, int (*)(FTS*)> walk(
      fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR, nullptr), fts_close);
  if (!walk) return Errno("read ", tree);
  TreeSize size;
  std::set<ino_t> linked;
  while (const FTSENT* entry = fts_read(walk.get())) {
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS) continue;
    const struct stat& file = *entry->fts_statp;
    // Its directory entry counts twice, since a block of entries may have unused space at its end.
    size.bytes += 2 * (12 + uint64_t{entry->fts_namelen});
    const bool directory = S_ISDIR(file.st_mode);
    if (!directory && file.st_nlink > 1 && !linked.insert(file.st_ino).second) continue;
    ++size.files;
    size.bytes += kBlockBytes * (directory ? 1 : (file.st_size + kBlockBytes - 1) / kBlockBytes);
    if (llistxattr(entry->fts_path, nullptr, 0) > 0) size.bytes += kBlockBytes;
  }
  return size;
}

Result<TreeSize> CheckSize(const std::string& directory, TreeSize limit) {
  const TreeSize size = TRY(Measure(directory));
  if (size.bytes > limit.bytes) return Fail("it is larger than ", limit.bytes >> 20, " MiB");
  if (size.files > limit.files) return Fail("it has more than ", limit.files, " files");
  return size;
}

// Makes the file, and returns the command that formats it.
Result<std::vector<std::string>> PrepareFormat(const std::string& disk, uint64_t bytes,
                                               const std::vector<std::string>& options) {
  const Fd file = TRY(Open(disk, O_WRONLY | O_CREAT | O_EXCL, 0644));
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) < 0) return Errno("size a disk");
  std::vector<std::string> argv = {"mke2fs",
                                   "-q",
                                   "-F",
                                   "-b",
                                   Cat(kBlockBytes),
                                   "-I",
                                   Cat(kInodeBytes),
                                   "-m",
                                   "0",
                                   "-O",
                                   kFeatures,
                                   "-E",
                                   "nodiscard,lazy_itable_init=1,assume_storage_prezeroed=1"};
  argv.insert(argv.end(), options.begin(), options.end());
  argv.push_back(disk);
  return argv;
}

}  // namespace

Result<> RunFilling(const ImageOptions& options, Job job, TreeSize limit,
                    const std::function<void(TreeSize)>& measured) {
  Deadline next = After(seconds(1));
  const auto measure = [&]() -> Result<> {
    const Clock::time_point start = Clock::now();
    const TreeSize size = TRY(CheckSize(job.writable.at(0), limit));
    if (measured) measured(size);
    // Measuring takes at most a tenth of the time.
    next = After(std::max<Clock::duration>(seconds(1), 10 * (Clock::now() - start)));
    return {};
  };
  job.check = [&, own = job.check]() -> Result<> {
    if (Clock::now() >= next) TRY(measure());
    return own ? own() : Result<>();
  };
  TRY(RunConfined(options, job));
  return measure();
}

Result<> MakeExt4Of(const ImageOptions& options, const std::string& tree, const std::string& disk) {
  const TreeSize size = TRY(Measure(tree));
  // The margins are for extent trees, lost+found and the reserved inodes.
  const uint64_t data_blocks = size.bytes / kBlockBytes * 101 / 100 + 512;
  for (uint64_t groups = 1;; ++groups) {
    const uint64_t inodes = std::max(size.files + 256, groups * kMinInodesPerGroup);
    // mke2fs would drop a last group that is too small to be of use.
    const uint64_t blocks = std::max(data_blocks + inodes * kInodeBytes / kBlockBytes + groups * 8,
                                     groups > 1 ? (groups - 1) * kGroupLimit + 4096 : 0);
    if (std::max(blocks, inodes) > groups * kGroupLimit) continue;
    Job job{.writable = {disk}, .read_only = {tree}};
    job.argv = TRY(PrepareFormat(disk, blocks * kBlockBytes, {"-N", Cat(inodes), "-d", tree}));
    TRY(RunConfined(options, job));
    return {};
  }
}

Result<> MakeEmptyExt4(uint64_t bytes, const std::string& disk, Deadline deadline) {
  const std::string bytes_per_inode = Cat(kGroupLimit * kBlockBytes / kMinInodesPerGroup);
  Command command;
  command.argv = TRY(PrepareFormat(disk, bytes, {"-i", bytes_per_inode}));
  TRY(RunProgram(command, deadline));
  return {};
}

}  // namespace ramet::store
