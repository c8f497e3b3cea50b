// A layered disk as one file, for e2fsprogs to look at.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "lib/base/process.h"
#include "shim/store/disk.h"
#include "test/unit/results.h"

namespace ramet::store {

inline std::string Output(std::vector<std::string> argv) {
  return Must(RunProgram({.argv = std::move(argv)}, After(std::chrono::seconds(120))));
}

class FlatDisk {
 public:
  explicit FlatDisk(const DiskState& state) {
    const Disk disk(state, {});
    EXPECT_EQ(ftruncate(file_.get(), static_cast<off_t>(state.bytes)), 0);
    for (uint64_t at = 0; at < state.bytes; at += kMiB) {
      std::string bytes(std::min(kMiB, state.bytes - at), '\0');
      Must(disk.Read(at, {bytes.data(), bytes.size()}));
      if (bytes != std::string(bytes.size(), '\0')) Must(WriteAllAt(file_.get(), bytes, at));
    }
  }

  std::string Ask(const std::string& request) const {
    return Output({"debugfs", "-R", request, path()});
  }
  // With -n it succeeds although it has found wrong counts, but it still asks about them.
  std::string Check() const {
    std::string report = Output({"e2fsck", "-fn", path()});
    EXPECT_THAT(report, testing::Not(testing::HasSubstr("? no")));
    return report;
  }

 private:
  std::string path() const { return Cat("/proc/", getpid(), "/fd/", file_.get()); }

  const Fd file_ = Must(Open("/tmp", O_TMPFILE | O_RDWR));
};

}  // namespace ramet::store
