// The helpers that read and change files.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "guest-agent/base/responses.h"
#include "guest-agent/helpers/entry.h"
#include "guest-agent/helpers/helper.h"
#include "lib/base/frame.h"
#include "lib/tree/reader.h"
#include "lib/tree/writer.h"

namespace ramet::guest {
namespace {

namespace fs = std::filesystem;
using agent::Errand;
using Answer = Result<agent::Response>;

Result<> Checked(const std::error_code& error, const fs::path& path) {
  if (error) return Error{Cat(path.string(), ": ", error.message()), error.value()};
  return {};
}

Result<fs::path> Absolute(const std::string& given) {
  std::error_code error;
  fs::path path = fs::absolute(given.empty() ? "." : given, error);
  TRY(Checked(error, given));
  // Not lexically_normal, which is wrong about ".." after a link.
  fs::path plain;
  for (const fs::path& part : path) {
    if (!part.empty() && part != ".") plain /= part;
  }
  return plain;
}

Result<> MakeParentsOf(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return Checked(error, path.parent_path());
}

Result<> AddEntry(const fs::path& path, agent::Response& response) {
  agent::Entry entry = TRY(DescribeFully(path));
  *response.mutable_entries()->add_entries() = std::move(entry);
  return {};
}

Answer Stat(const fs::path& path) {
  agent::Response response;
  TRY(AddEntry(path, response));
  return response;
}

Answer List(const fs::path& path, uint32_t depth) {
  // An upper bound on an entry's encoded size, without its path and its link's target.
  constexpr size_t kEntryBytes = 64;
  std::vector<fs::path> paths;
  size_t bytes = 0;
  std::error_code error;
  fs::recursive_directory_iterator it(path, fs::directory_options::skip_permission_denied, error);
  for (; !error && it != end(it) && bytes <= kMaxAgentFrameBytes; it.increment(error)) {
    paths.push_back(it->path());
    bytes += it->path().native().size() + kEntryBytes;
    if (std::cmp_greater_equal(it.depth() + 1, depth)) it.disable_recursion_pending();
  }
  TRY(Checked(error, path));
  std::ranges::sort(paths);
  agent::Response response;
  response.mutable_entries();
  // A file that was deleted since the listing is left out.
  for (const fs::path& each : paths) (void)AddEntry(each, response);
  if (std::max(bytes, response.ByteSizeLong()) > kMaxAgentFrameBytes) {
    return Error{"the list is over 4 MiB; ask for a smaller directory or depth", ENOBUFS};
  }
  return response;
}

Answer Read(const fs::path& path) {
  const Fd file = TRY(Open(path, O_RDONLY));
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    return Fail(path.string(), " is a directory");
  }
  TRY(SendStarted());
  TRY(tree::ReadAll(file.get(), SendPiece));
  return DoneResponse();
}

Answer Write(const fs::path& path, const Errand& request) {
  TRY(MakeParentsOf(path));
  std::error_code ignored;
  const bool is_new = !fs::exists(path, ignored);
  const Fd file = TRY(Open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  // Watchers written for E2B count on three events for a new file: create, chmod and write.
  if (is_new) std::ignore = fchown(file.get(), geteuid(), -1);
  TRY(ReplaceAttributes(path, request.attributes()));
  TRY(SendStarted());
  for (agent::Piece piece; !(piece = TRY(ReceivePiece())).has_end();) {
    TRY(WriteAll(file.get(), piece.data()).In(path.string()));
  }
  return Stat(path);
}

Answer ReadTree(const Errand& request) {
  TRY(tree::Describe(request.path()));
  TRY(SendStarted());
  TRY(tree::ReadTree(request.path(), SendPiece));
  return DoneResponse();
}

Answer WriteTree(const Errand& request) {
  tree::Writer writer = TRY(tree::Writer::Create(request.path(), request.other(), ALLPERMS));
  TRY(SendStarted());
  for (agent::Piece piece; !piece.has_end();) TRY(writer.Take(piece = TRY(ReceivePiece())));
  return DoneResponse();
}

}  // namespace

Answer RunFileHelper(const Errand& request) {
  const fs::path path = TRY(Absolute(request.path()));
  std::error_code error;
  switch (request.kind()) {
    case Errand::STAT:
      return Stat(path);
    case Errand::LIST:
      return List(path, request.number());
    case Errand::MAKE_DIRECTORY:
      if (!fs::create_directories(path, error) && !error)
        error.assign(EEXIST, std::generic_category());
      TRY(Checked(error, path));
      return Stat(path);
    case Errand::MOVE: {
      const fs::path to = TRY(Absolute(request.other()));
      TRY(tree::Describe(path));
      TRY(MakeParentsOf(to));
      if (rename(path.c_str(), to.c_str()) < 0) return Errno("move ", path.string());
      return Stat(to);
    }
    case Errand::REMOVE:
      if (request.path().empty()) return Fail("the path is empty");
      fs::remove_all(path, error);
      TRY(Checked(error, path));
      return DoneResponse();
    case Errand::READ:
      return Read(path);
    case Errand::WRITE:
      return Write(path, request);
    case Errand::READ_TREE:
      return ReadTree(request);
    case Errand::WRITE_TREE:
      return WriteTree(request);
    default:
      return Error{"this guest's agent doesn't know the errand", ENOSYS};
  }
}

}  // namespace ramet::guest
