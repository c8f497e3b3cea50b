#include "shim/store/image_tree.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "lib/base/process.h"

namespace ramet::store {
namespace {

using std::chrono::seconds;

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
  while (const FTSENT* entry = fts_read(walk.get())) {
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS) continue;
    ++size.files;
    if (entry->fts_info == FTS_F) size.bytes += entry->fts_statp->st_size;
  }
  return size;
}

Result<TreeSize> CheckSize(const std::string& directory, TreeSize limit) {
  const TreeSize size = TRY(Measure(directory));
  if (size.bytes > limit.bytes) return Fail("it is larger than ", limit.bytes >> 20, " MiB");
  if (size.files > limit.files) return Fail("it has more than ", limit.files, " files");
  return size;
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

Result<> MakeEmptyExt4(uint64_t bytes, const std::string& disk, Deadline deadline) {
  const Fd file = TRY(Open(disk, O_WRONLY | O_CREAT | O_EXCL, 0644));
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) < 0) return Errno("size a disk");
  Command command;
  command.argv = {"mke2fs",
                  "-q",
                  "-F",
                  "-b",
                  Cat(kPageBytes),
                  "-I",
                  Cat(kExt4InodeBytes),
                  "-m",
                  "0",
                  "-i",
                  Cat(kExt4GroupBlocks * kPageBytes / kExt4InodesPerGroup),
                  "-O",
                  kFeatures,
                  "-E",
                  "nodiscard,lazy_itable_init=1,assume_storage_prezeroed=1",
                  disk};
  TRY(RunProgram(command, deadline));
  return {};
}

}  // namespace ramet::store
