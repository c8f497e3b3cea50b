#include "guest-agent/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "lib/base/fd.h"
#include "lib/base/file.h"

namespace ramet::guest {

Result<> MakeParents(const std::string& path) {
  return MakeDirectories(path.substr(0, path.rfind('/') + 1));
}

Result<> Overwrite(const std::string& path, std::string_view contents) {
  // Without O_NONBLOCK, a FIFO at the path would hang the agent.
  const auto open = [&] { return Open(path, O_WRONLY | O_CREAT | O_NONBLOCK, 0644); };
  Result<Fd> file = open();
  if (!file && file.error().code == ENOENT) {
    TRY(MakeParents(path));
    file = open();
  }
  const Fd fd = TRY(std::move(file));
  TRY(WriteAll(fd.get(), contents).In(path));
  if (ftruncate(fd.get(), std::ssize(contents)) < 0) return Errno("truncate ", path);
  return {};
}

Result<std::vector<std::string>> ListDirectory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  std::filesystem::directory_iterator entry(path, error);
  for (; !error && entry != end(entry); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error.value() != ENOENT) return Fail("list ", path, ": ", error.message());
  std::ranges::sort(names);
  return names;
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

uint64_t ReadCounter(const std::string& path, std::string_view label) {
  const Result<std::string> text = ReadFile(path, size_t{64} << 10);
  const size_t at = text ? text->find(label) : std::string::npos;
  return at == std::string::npos ? 0 : std::strtoull(&(*text)[at + label.size()], nullptr, 10);
}

}  // namespace ramet::guest
