#include "guest-agent/merge/writers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <charconv>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

using FileIds = std::vector<Writers::key_type>;

uint64_t Number(std::string_view text, int base) {
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

// A descriptor's link has the permissions that it was opened with.
void AddOpen(const std::string& process, FileIds& files) {
  const Result<std::vector<std::string>> numbers = ListDirectory(process + "/fd");
  for (const std::string& number : numbers ? *numbers : std::vector<std::string>()) {
    const std::string path = Cat(process, "/fd/", number);
    struct stat link {};
    struct statx file {};
    if (lstat(path.c_str(), &link) == 0 && (link.st_mode & S_IWUSR) != 0 &&
        statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &file) == 0) {
      files.emplace_back(makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino);
    }
  }
}

// Each line is "RANGE rw-s OFFSET MAJOR:MINOR INODE PATH".
void AddMapped(const std::string& process, FileIds& files) {
  const Result<std::string> maps = ReadFile(process + "/maps");
  for (const std::string_view line : Split(maps ? *maps : std::string_view(), '\n')) {
    const std::vector<std::string_view> words = Split(line, ' ');
    if (words.size() < 5 || !words[1].ends_with('s') || words[1].find('w') != 1) continue;
    const std::vector<std::string_view> device = Split(words[3], ':');
    files.emplace_back(makedev(Number(device.front(), 16), Number(device.back(), 16)),
                       Number(words[4], 10));
  }
}

}  // namespace

Result<Writers> FindWriters() {
  Writers writers;
  for (const auto names = TRY(ListDirectory("/proc")); const std::string& pid : names) {
    if (!ParseDecimal(pid)) continue;
    const std::string process = "/proc/" + pid;
    FileIds files;
    AddOpen(process, files);
    AddMapped(process, files);
    const Result<std::string> command = ReadFile(process + "/comm");
    const std::string who = Cat(command ? Trim(*command) : "a process", " (pid ", pid, ")");
    for (const auto& file : files) writers.emplace(file, who);
  }
  return writers;
}

}  // namespace ramet::guest
