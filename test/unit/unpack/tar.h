// Tar archives made in memory, for the unpacker's tests and its fuzzer.
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <vector>

#include "lib/base/fd.h"

namespace ramet::unpack {

struct Member {
  std::string path;
  // A file's contents, or a link's target.
  std::string data;
  // With no type it is a hard link.
  mode_t mode = S_IFREG | 0644;
  std::map<std::string, std::string> extended;
  int64_t owner = 0;
  time_t modified = 0;
  dev_t device = 0;
};

inline Fd Tar(const std::vector<Member>& members) {
  Fd file(memfd_create("tar", MFD_CLOEXEC));
  archive* writer = archive_write_new();
  archive_write_set_format_pax(writer);
  archive_write_open_fd(writer, file.get());
  for (const Member& member : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, member.path.c_str());
    archive_entry_set_mode(entry, member.mode);
    archive_entry_set_uid(entry, member.owner);
    archive_entry_set_mtime(entry, member.modified, 0);
    archive_entry_set_rdev(entry, member.device);
    if ((member.mode & S_IFMT) == 0) archive_entry_set_hardlink(entry, member.data.c_str());
    if (S_ISLNK(member.mode)) archive_entry_set_symlink(entry, member.data.c_str());
    archive_entry_set_size(entry, S_ISREG(member.mode) ? std::ssize(member.data) : 0);
    for (const auto& [name, value] : member.extended) {
      archive_entry_xattr_add_entry(entry, name.c_str(), value.data(), value.size());
    }
    if (archive_write_header(writer, entry) >= ARCHIVE_WARN && S_ISREG(member.mode)) {
      archive_write_data(writer, member.data.data(), member.data.size());
    }
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

}  // namespace ramet::unpack
