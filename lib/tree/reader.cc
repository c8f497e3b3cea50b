#include "lib/tree/reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <map>

namespace ramet::tree {
namespace {

constexpr size_t kPieceBytes = size_t{128} << 10;

class Walk {
 public:
  Walk(const std::string& root, const Sink& sink) : root_(root), sink_(sink) {}

  Result<> Visit(const std::string& name) {
    const std::string path = name.empty() ? root_ : Cat(root_, "/", name);
    struct stat file {};
    agent::Piece piece;
    agent::Entry& entry = *piece.mutable_entry() = TRY(Describe(path, file));
    entry.set_path(name);
    if (S_ISREG(file.st_mode) && file.st_nlink > 1) {
      const auto [first, added] = names_.try_emplace({file.st_dev, file.st_ino}, name);
      if (!added) entry.set_link(first->second);
    }
    if (S_ISREG(file.st_mode) && entry.link().empty()) {
      const Fd contents = TRY(Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
      TRY(sink_(std::move(piece)));
      return ReadAll(contents.get(), sink_);
    }
    TRY(sink_(std::move(piece)));
    if (!S_ISDIR(file.st_mode)) return {};

    std::error_code error;
    std::vector<std::string> children;
    for (std::filesystem::directory_iterator it(path, error); !error && it != end(it);
         it.increment(error)) {
      children.push_back(Cat(name, name.empty() ? "" : "/", it->path().filename().string()));
    }
    if (error) return Error{Cat(Printable(path), ": ", error.message()), error.value()};
    for (const std::string& child : children) TRY(Visit(child));
    return {};
  }

 private:
  const std::string& root_;
  const Sink& sink_;
  std::map<std::pair<dev_t, ino_t>, std::string> names_;
};

}  // namespace

Result<agent::Entry> Describe(const std::string& path, struct stat& file) {
  if (lstat(path.c_str(), &file) < 0) return Errno(Printable(path));
  agent::Entry entry;
  entry.set_path(path);
  entry.set_mode(file.st_mode);
  entry.set_size(file.st_size);
  entry.set_modified_unix_ns(file.st_mtim.tv_sec * uint64_t{1'000'000'000} + file.st_mtim.tv_nsec);
  std::error_code error;
  if (S_ISLNK(file.st_mode)) entry.set_link(std::filesystem::read_symlink(path, error).string());
  if (error) return Error{Cat(Printable(path), ": ", error.message()), error.value()};
  return entry;
}

Result<agent::Entry> Describe(const std::string& path) {
  struct stat file {};
  return Describe(path, file);
}

Result<> ReadAll(int fd, const Sink& sink) {
  for (std::string buffer(kPieceBytes, '\0');;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count < 0) return Errno("read");
    if (count == 0) return {};
    agent::Piece piece;
    piece.set_data(buffer.data(), count);
    TRY(sink(std::move(piece)));
  }
}

Result<> ReadTree(const std::string& root, const Sink& sink) { return Walk(root, sink).Visit(""); }

}  // namespace ramet::tree
